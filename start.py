"""Set up nanotab in a virtual environment of its own, then:

    python start.py         open JupyterLab at the first lesson
    python start.py test    run every test and notebook
    python start.py demo    pretrain in the terminal, and print the scoreboard
    python start.py site    build the lessons and docs into a static site, in site/
    python start.py wheels  fill wheels/, from which this folder then sets up with no network

Anything further is passed on, as in `python start.py demo --seconds 10`.
"""

# Only the standard library, and syntax old enough that an old Python can be told it is too old.
from __future__ import annotations

import hashlib
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
VENV = HERE / ".venv"
WHEELS = HERE / "wheels"
PYTHON = VENV / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
COLAB = "The lessons also run on Google Colab, with nothing to install here: see 'Colab' in README.md."
COMMANDS = {
    "lab": ["jupyterlab", "notebooks/00_tour.ipynb", "--ServerApp.root_dir=."],
    "test": [
        "pytest",
        "--nbval-lax",
        "--nbval-current-env",
        "tests",
        "notebooks",
        "--ignore=notebooks/exercises",
    ],
    "demo": ["nanotab", "pretrain", "classroom"],
    "site": ["notebooks.publish"],
    "wheels": ["pip", "wheel", "--wheel-dir", "wheels", "-r", "requirements.txt", "setuptools", "."],
}


def obstacle(version: tuple[int, ...], system: str, machine: str, bits: int) -> str | None:
    """Why the pinned torch cannot be installed on such a machine, if it cannot."""
    if not (3, 11) <= version < (3, 15):
        return f"nanotab needs Python 3.11 to 3.14, and this is {version[0]}.{version[1]}."
    if bits < 64:
        return "torch has no build for a 32-bit Python."
    if system == "darwin" and machine == "x86_64":
        return "torch has no build for Intel Macs. (On Apple silicon, use an arm64 Python.)"
    return None


def set_up() -> None:
    """Does nothing if the environment was already made from these very files, in this folder."""
    wanted = b"".join((HERE / name).read_bytes() for name in ("requirements.txt", "pyproject.toml"))
    stamp, digest = VENV / "nanotab-ready", hashlib.sha256(wanted + bytes(HERE)).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    bits = 64 if sys.maxsize > 2**32 else 32
    problem = obstacle(sys.version_info[:2], sys.platform, platform.machine(), bits)
    if problem:
        sys.exit(f"{problem}\n{COLAB}")
    print("Setting up .venv. The first time, this takes a few minutes.", flush=True)
    if subprocess.call([sys.executable, "-m", "venv", str(VENV)]):
        sys.exit("Could not make a virtual environment. On Debian or Ubuntu: apt install python3-venv")
    install = [str(PYTHON), "-m", "pip", "install", "-r", "requirements.txt", "-e", "."]
    if WHEELS.is_dir():
        if subprocess.call([*install, "--no-index", "--find-links", str(WHEELS)], cwd=HERE):
            sys.exit(
                "The folder wheels/ lacks something for this machine; pip's reason is above. Wheels fit one "
                "system and one version of Python. Get a matching folder, or remove it to use the network."
            )
    elif subprocess.call(install, cwd=HERE):
        sys.exit(
            "The installation failed; pip's reason is above. If it found no version of torch, then "
            f"torch has no build for this machine.\n{COLAB}"
        )
    stamp.write_text(digest)


def main(arguments: list[str]) -> int:
    command, *rest = arguments or ["lab"]
    if command not in COMMANDS:
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    set_up()
    child = subprocess.Popen([str(PYTHON), "-m", *COMMANDS[command], *rest], cwd=HERE)
    while True:
        try:
            return child.wait()
        except KeyboardInterrupt:  # the child got it too, and has its own way of stopping
            continue


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
