"""The chapters' imports and parameters, and the module that they import their helpers from."""

import ast
import inspect
import re
import symtable
from dataclasses import fields
from pathlib import Path

import nbformat
import pytest

import fvrepro
from fvrepro import notebook
from fvrepro.study.settings import Settings

ROOT = Path(__file__).parents[1]
CHAPTERS = sorted(ROOT.glob("notebooks/*.ipynb"))
PUBLIC_NAMES = {f"fvrepro.{name}" for name in fvrepro.__all__}
HELPER_NAMES = {f"fvrepro.notebook.{name}" for name in notebook.__all__}
DEFAULTS = {field.name: field.default for field in fields(Settings)}
for_each_chapter = pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)


def list_package_references(path):
    """Return each dotted name under `fvrepro` that a notebook imports or accesses."""
    code = "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code")
    names = set()
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            names.add(f"{node.value.id}.{node.attr}")
    return {name for name in names if name.startswith("fvrepro.")}


@for_each_chapter
def test_a_chapter_uses_only_public_names(path):
    references = list_package_references(path)
    assert references and references <= PUBLIC_NAMES | HELPER_NAMES


def test_every_helper_is_used_by_a_chapter():
    assert HELPER_NAMES - set().union(*map(list_package_references, CHAPTERS)) == set()


@pytest.mark.parametrize("name", notebook.__all__)
def test_every_helper_is_documented(name):
    helper = getattr(notebook, name)
    if callable(helper):
        assert inspect.getdoc(helper)
    else:
        assert f"`{name}`" in (ROOT / "book" / "api.md").read_text("utf-8")


@for_each_chapter
def test_a_chapter_does_not_reuse_the_name_of_a_parameter(path):
    """`Run.from_parameters(globals())` would read the variable if its cell ran again."""
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    code = "\n".join(c.source for c in cells if "parameters" not in c.metadata.get("tags", ()))
    symbols = symtable.symtable(code, path.name, "exec").get_symbols()
    assigned = {symbol.get_name() for symbol in symbols if symbol.is_local()}
    assert "Run" not in assigned or not assigned & DEFAULTS.keys()


@for_each_chapter
def test_a_chapter_has_commented_default_parameters_and_no_run_details(path):
    cells = nbformat.read(path, 4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    values = {}
    exec(cell.source, {}, values)
    assert all(value == DEFAULTS.get(name, value) for name, value in values.items())
    assert all("#" in line for line in cell.source.splitlines() if line)
    assert not re.search('"papermill"|injected-parameters|"stderr"', path.read_text("utf-8"))
