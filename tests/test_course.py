"""What surrounds the lessons: their pairing, widgets, exercise checks, and start.py."""

import importlib.util
import json
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

import nanotab
from nanotab.teaching import exercise, explore
from nanotab.teaching.challenge import Challenge
from nanotab.teaching.uploads import uploaded

ROOT = Path(__file__).parent.parent


def script(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


build, start = script("notebooks/build.py"), script("start.py")


@pytest.mark.parametrize("lesson", build.SCRIPTS, ids=lambda path: path.stem)
def test_each_notebook_is_its_script_executed(lesson):
    text = lesson.with_suffix(".ipynb").read_text(encoding="utf-8")
    committed = build.nbformat.reads(text, as_version=4)

    def content(notebook):
        return [(cell.cell_type, cell.source, cell.get("attachments")) for cell in notebook.cells]

    assert content(committed) == content(build.from_script(lesson)), "Run python notebooks/build.py"
    code = [cell for cell in committed.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert "widgets" not in committed.metadata
    outputs = json.dumps([cell.outputs for cell in code])
    assert "digits-low-high" not in outputs
    assert "Warning" not in outputs


def test_the_results_page_shows_the_stored_results():
    report = script("benchmarks/report.py")
    page = report.PAGE.read_text(encoding="utf-8")
    assert report.filled(page) == page, "Run python benchmarks/report.py"


def test_a_widget_redraws_in_place_shows_errors_and_leaves_no_figures():
    def draw(slope=1, style="-", grid=False):
        plt.subplots()[1].plot([0, 1 / slope], style)

    controls, problem, picture = explore(draw, slope=(0, 5, 1), style=["-", ":"], grid=True).children
    before = bytes(picture.value)
    controls.children[0].value = 3
    assert bytes(picture.value) != before
    controls.children[0].value = 0
    assert "ZeroDivisionError" in problem.value
    assert not plt.get_fignums()


def test_a_check_never_raises_at_a_learner_but_does_at_a_bad_exercise():
    @exercise(hint="add one")
    def check(function):
        assert function(1) == 2, "one and one"

    assert check.verdict(None).startswith("Not tried")
    assert check.verdict(lambda n: n).startswith("Not yet: one and one")
    assert "ZeroDivisionError" in check.verdict(lambda n: n / 0)
    assert check.verdict(lambda n: n + 1) == "Correct."
    with pytest.raises(AssertionError, match="lets a wrong answer through"):
        check.verify(lambda n: n + 1, wrong=lambda n: 2 * n)


def test_the_challenge_keeps_attempts_and_runs_on_its_stand_in(tmp_path, monkeypatch):
    monkeypatch.delenv("NANOTAB_DATA", raising=False)
    monkeypatch.setattr("nanotab.teaching.challenge.SPLITS", range(2))
    challenge = Challenge(tmp_path)
    assert challenge.table.name == "digits-low-high"
    assert challenge.submit("untrained", nanotab.TiedConfig()()).milestone == "none yet"
    assert challenge.submit("shipped", nanotab.load("base")).solved
    assert Challenge(tmp_path).attempts.name.tolist() == ["untrained", "shipped"]


@pytest.mark.parametrize(
    "value", [{"a.csv": {"content": b"x"}}, ({"name": "a.csv", "content": memoryview(b"x")},)]
)
def test_uploads_from_ipywidgets_7_and_8(value):
    assert uploaded(SimpleNamespace(value=value)) == ("a.csv", b"x")


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (((3, 9), "linux", "x86_64", 64), "Python 3.11"),
        (((3, 12), "win32", "x86", 32), "32-bit"),
        (((3, 12), "darwin", "x86_64", 64), "Intel Macs"),
        (((3, 12), "darwin", "arm64", 64), None),
        (((3, 13), "win32", "AMD64", 64), None),
    ],
)
def test_start_knows_where_torch_has_no_build(machine, cause):
    found = start.obstacle(*machine)
    assert cause in found if cause else found is None


def test_a_failed_set_up_points_to_colab_and_is_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(start, "VENV", tmp_path)
    monkeypatch.setattr(start.subprocess, "call", lambda command, **_: "pip" in command)
    with pytest.raises(SystemExit, match="Colab"):
        start.set_up()
    assert not list(tmp_path.iterdir())
