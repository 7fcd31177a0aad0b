"""The architecture page's tables: each part may import only itself and those above it."""

import ast
import graphlib
import pkgutil
import re

import pytest

import warplab
import warplab_grader
from support import ROOT
from warplab import exercises
from warplab.exercises.catalog import EXERCISES

_PAGE = (ROOT / "docs/contributing.md").read_text()
MODULES = {
    ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
    for root in (ROOT / "lib", ROOT / "autograder")
    for path in root.rglob("*.py")
}


def table_of(package):
    rows = _PAGE.partition(f"| In `{package.__name__}` |")[2].partition("\n\n")[0]
    names = (name for row in re.findall(r"(?m)^\| (`[^|]*)", rows) for name in re.findall(r"`(\w+)`", row))
    return [name if name == "warplab_grader" else f"{package.__name__}.{name}" for name in names]


def imports_of(module):
    """Those inside functions, and those for types alone, too."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


IMPORTS = {module: set(imports_of(module)) & set(MODULES) for module in MODULES}
each_package = pytest.mark.parametrize("package", [warplab, exercises, warplab_grader], ids=lambda item: item.__name__)


@each_package
def test_the_table_has_every_part(package):
    parts = {found.name for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")}
    assert set(table_of(package)) - {"warplab_grader"} == parts - {"warplab.__main__"}


@each_package
def test_imports_point_one_way(package):
    layers = table_of(package)

    def layer_of(module):
        return next((at for at, layer in enumerate(layers) if f"{module}.".startswith(f"{layer}.")), None)

    pairs = [(module, used) for module in MODULES if layer_of(module) is not None for used in IMPORTS[module]]
    assert [(module, used) for module, used in pairs if (layer_of(used) or 0) > layer_of(module)] == []


def test_no_modules_import_each_other_in_a_circle():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(MODULES)


def test_the_catalog_is_filed_as_the_lessons_are():
    for lesson in {exercise.lesson for exercise in EXERCISES.values()} - {None}:
        module = "warplab.exercises.catalog." + re.sub(r"\b\d+_", "", lesson).replace("/", ".")
        assert f'LESSON = "{lesson}"' in MODULES[module].read_text()


def test_the_path_of_a_check_never_climbs_back():
    """Each file that the page lists imports none of those before it."""
    rows = _PAGE.partition("### One check")[2].partition("\n## ")[0]
    path = ["warplab." + name.replace("/", ".") for name in re.findall(r"(?m)^ *(?:\d\.|-) `([\w/]+)\.py`", rows)]
    assert len(path) > 8
    assert [module for at, module in enumerate(path) if IMPORTS[module] & set(path[:at])] == []
