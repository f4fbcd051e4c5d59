"""Imports are absolute, and point only downwards through the layers."""

import ast
import configparser
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BELOW_HARNESS = {"web", "integrations", "api", "agent", "matcher", "ce", "store", "slurm", "formats", "core"}
MAY_IMPORT = {
    "cli": BELOW_HARNESS | {"harness"},
    "harness": BELOW_HARNESS,
    "web": {"api", "formats", "ce", "core"},
    "integrations": {"api", "formats", "ce", "core"},
    "api": {"formats", "store", "slurm", "core"},
    "agent": {"ce", "store", "slurm", "core"},
    "matcher": {"store", "slurm", "core"},
    "ce": {"core"},
    "store": {"core"},
    "slurm": {"core"},
    "formats": {"core"},
    "core": set(),
}


def packaged_folders():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    folders = [line.split(" = ")[1] for line in config["options"]["package_dir"].strip().splitlines()]
    return [folder for folder in folders if not folder.startswith("plugins/")]


def imports_of(folder):
    """(place, dotted name) of every import in a folder, those inside functions too."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                parent = f"{'.' * node.level}{node.module or ''}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield f"{path.relative_to(ROOT)}:{node.lineno}", parent + alias.name


def folder_of(name):
    """The source folder that a dotted name comes from, or None if it is not ours."""
    top, _, rest = name.partition(".")
    if top != "pilotage":
        return None
    subpackage = rest.partition(".")[0]
    return subpackage if subpackage in MAY_IMPORT else "api"


def test_every_source_folder_is_packaged_and_has_a_layer():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(packaged_folders())
    assert set(packaged_folders()) <= set(MAY_IMPORT)


@pytest.mark.parametrize("folder", packaged_folders())
def test_imports_point_down(folder):
    allowed = MAY_IMPORT[folder] | {folder, None}
    assert [(place, name) for place, name in imports_of(folder) if folder_of(name) not in allowed] == []


@pytest.mark.parametrize("folder", packaged_folders())
def test_imports_are_absolute(folder):
    # A bare `import core` would work with the checkout as the working folder, and nowhere else.
    not_absolute = {"", *MAY_IMPORT}
    assert [(place, name) for place, name in imports_of(folder) if name.split(".")[0] in not_absolute] == []


def test_slurm_needs_no_other_library():
    tops = {name.split(".")[0] for _, name in imports_of("slurm")}
    assert tops <= {"pilotage", *sys.stdlib_module_names}
