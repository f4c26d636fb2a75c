"""Rebuild each lesson's .ipynb from its script, and run it: python notebooks/build.py [03 ...]

It goes one way only, so edit the script. Committed outputs show the real tables, so it refuses to
run without them: see `python -m nanotab download`.
"""

import base64
import re
import sys
import time
from pathlib import Path
from typing import Any

import jupytext
import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).resolve().parent
SCRIPTS = sorted(HERE.glob("[0-9][0-9]_*.py"))
WIDGET_NOTE = "(Run the notebook to get the controls.)"


def from_script(script: Path) -> Any:
    """The notebook without outputs. Diagrams are attached, so they show in a notebook opened alone."""
    notebook = jupytext.read(script, fmt="py:percent")
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata.pop("lines_to_next_cell", None)
        for name in re.findall(r"\]\(\.\./visuals/(\w+\.png)\)", cell.source):
            image = base64.b64encode((HERE.parent / "visuals" / name).read_bytes()).decode()
            cell.setdefault("attachments", {})[name] = {"image/png": image}
            cell.source = cell.source.replace(f"../visuals/{name}", f"attachment:{name}")
    return nbformat.from_dict(notebook)


def tidy(notebook: Any) -> None:
    """Leave out what only a live kernel can show."""
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            if "application/vnd.jupyter.widget-view+json" in output.get("data", {}):
                output.data = {"text/plain": WIDGET_NOTE}
            if output.output_type == "stream":  # a progress bar's last state
                output.text = "\n".join(line.rsplit("\r", 1)[-1] for line in output.text.split("\n"))


def build(script: Path) -> None:
    notebook, started = from_script(script), time.perf_counter()
    resources = {"metadata": {"path": HERE}}
    NotebookClient(
        notebook, timeout=900, record_timing=False, coalesce_streams=True, resources=resources
    ).execute()
    tidy(notebook)
    script.with_suffix(".ipynb").write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")
    print(f"{script.stem}: {time.perf_counter() - started:.0f} s", flush=True)


if __name__ == "__main__":
    from nanotab import catalogue, load_table

    chosen = [script for script in SCRIPTS if script.name.startswith(tuple(sys.argv[1:]) or "")]
    if not chosen:
        sys.exit(__doc__)
    for name in catalogue.OPENML:
        load_table(name)
    for script in chosen:
        build(script)
