"""Imports are absolute, point only down through the folders, and never form a circle."""

import ast
import configparser
import graphlib
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
# A folder may import those of later rows.
LAYERS = [
    {"cli"},
    {"web", "integrations", "harness"},
    {"executor"},
    {"run"},
    {"api"},
    {"diagnostics"},
    {"matcher", "agent"},
    {"gang"},
    {"ce", "inputs"},
    {"backends", "store"},
    {"core"},
]
FOLDERS = set().union(*LAYERS)
# The package's own names are looked up on first use, wherever they are defined.
PUBLIC_NAMES = ROOT / "api/__init__.py"


def packaged_folders():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = [line.split(" = ")[1] for line in config["options"]["package_dir"].strip().splitlines()]
    return [folder for folder in folders if not folder.startswith("plugins/")]


def module_name(path):
    parts = ("pilotage", *path.relative_to(ROOT).with_suffix("").parts)
    return ".".join(parts).replace("pilotage.api", "pilotage").removesuffix(".__init__")


MODULES = {module_name(path): path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")}


def imports_in(path):
    """The dotted name of every import, those inside functions and those only for types too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            parent = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
            yield from (parent + alias.name for alias in node.names)


def imports_of(folder):
    paths = sorted(set((ROOT / folder).rglob("*.py")) - {PUBLIC_NAMES})
    return [(str(path.relative_to(ROOT)), name) for path in paths for name in imports_in(path)]


def folder_of(name):
    """The source folder that a dotted name comes from, or None if it is not ours."""
    top, _, rest = name.partition(".")
    if top != "pilotage":
        return None
    subpackage = rest.partition(".")[0]
    return subpackage if subpackage in FOLDERS else "api"


def test_every_source_folder_is_packaged_and_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(packaged_folders()) == FOLDERS


@pytest.mark.parametrize("folder", packaged_folders())
def test_imports_point_down(folder):
    row = next(index for index, layer in enumerate(LAYERS) if folder in layer)
    allowed = {folder, None}.union(*LAYERS[row + 1 :])
    assert [(place, name) for place, name in imports_of(folder) if folder_of(name) not in allowed] == []


@pytest.mark.parametrize("folder", packaged_folders())
def test_no_modules_import_each_other_in_a_circle(folder):
    graph = {
        module: {name if name in MODULES else name.rpartition(".")[0] for name in imports_in(path)} - {module}
        for module, path in MODULES.items()
        if folder_of(module) == folder and path != PUBLIC_NAMES
    }
    assert graph
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists a circle.


@pytest.mark.parametrize("folder", packaged_folders())
def test_imports_are_absolute(folder):
    # A bare `import core` would work with the checkout as the working folder, and nowhere else.
    not_absolute = {"", *FOLDERS}
    assert [(place, name) for place, name in imports_of(folder) if name.split(".")[0] in not_absolute] == []


def test_backends_need_no_other_library():
    tops = {name.split(".")[0] for _, name in imports_of("backends")}
    assert tops <= {"pilotage", *sys.stdlib_module_names}


@pytest.mark.parametrize("folder", sorted(FOLDERS - {"backends"}))
def test_only_backends_know_which_batch_system_there_is(folder):
    inner = tuple(f"{module_name(path)}." for path in ROOT.glob("backends/*/__init__.py"))
    assert [(place, name) for place, name in imports_of(folder) if f"{name}.".startswith(inner)] == []
