"""Imports run one way, as docs/contributing.md lays out."""

import re
from pathlib import Path

import nanotab

LAYERS = """
    checks devices files catalogue priors models training playground dumps tracing checkpoints recipes
    callbacks pretraining estimators datasets peers evaluation effects spreadsheets exports tasks teaching
    mcp_server cli __main__ __init__
""".split()  # noqa: SIM905


def test_no_module_imports_from_a_later_layer():
    package = Path(nanotab.__file__).parent
    for path in package.rglob("*.py"):
        own = LAYERS.index(path.relative_to(package).parts[0].removesuffix(".py"))
        for imported in re.findall(
            r"^ *from nanotab(?:\.| import )([a-z]\w*)", path.read_text(encoding="utf-8"), re.M
        ):
            assert LAYERS.index(imported) <= own, f"{path.name} imports {imported}"


def test_every_public_name_exists():
    assert sorted(nanotab._HOMES) == sorted(nanotab.__all__)
    assert all(getattr(nanotab, name) for name in nanotab.__all__)
