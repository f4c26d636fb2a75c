"""Two gloo processes on loopback, started by torchrun as a user would."""

import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from conftest import TINY

import nanotab
from nanotab.training import query_loss
from nanotab.training.stream import Tables

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="loopback is named lo only on Linux")


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        [sys.executable, *launcher, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )


def test_a_killed_run_resumes_and_equals_one_process_on_the_same_tables(tmp_path, request):
    assert torchrun(__file__, str(tmp_path), "die").returncode != 0
    assert 0 < nanotab.load(tmp_path / "run.safetensors").provenance["steps"] < 10
    finished = torchrun(__file__, str(tmp_path), "live")
    assert finished.returncode == 0, finished.stderr

    # One thread, as each rank has. The keys' biases get no gradient but rounding, which depends on
    # the thread count, and which Adam scales up to a full step.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    steps = iter(range(10))

    def both_ranks_loss(model, batch):
        other = Tables(TINY.prior, 0, rank=1)[next(steps)]
        assert not torch.equal(batch.x, other.x)
        return (query_loss(model, batch) + query_loss(model, other)) / 2

    alone = nanotab.pretrain(replace(TINY, loss=both_ranks_loss), device="cpu", progress=False).model
    for rank in (0, 1):
        torch.testing.assert_close(
            nanotab.load(tmp_path / f"{rank}.safetensors").state_dict(), alone.state_dict()
        )


def test_the_command_line_ends_a_budget_in_seconds_together_and_reports_once(tmp_path):
    done = torchrun(
        "-m", "nanotab", "pretrain", "quick", "--seconds", "1", "--out", str(tmp_path / "m.safetensors")
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("finished after"), done.stdout.count("Saved")) == (1, 1)
    assert nanotab.load(tmp_path / "m.safetensors").provenance["hardware"].endswith("x 2")


if __name__ == "__main__":  # one rank of the first test
    folder, fate = Path(sys.argv[1]), sys.argv[2]
    kill = [lambda run: run.step == 5 and os.kill(os.getpid(), signal.SIGKILL)] * (fate == "die")
    run = nanotab.pretrain(TINY, checkpoint=folder / "run.safetensors", callbacks=kill)
    nanotab.save(run.model, folder / f"{run.ranks.rank}.safetensors")
