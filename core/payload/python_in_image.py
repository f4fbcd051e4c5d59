"""Starting one of our modules with the Python of an image, which need not have Pilotage or its libraries."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

_HOST = "/.pilotage-host"
# The version is checked first, since another Python cannot even import the libraries.
_CODE = """import sys
if sys.version_info[:2] != {version}:
    sys.exit("the image's python3 is %d.%d, but the calls come from %d.%d: pickled functions need the same "
        "version of Python on both sides" % (sys.version_info[:2] + {version}))
own = [entry for entry in sys.path if entry]
sys.path[:] = own + {folders}
import {libraries}
from {module} import main
sys.path[:] = own
main()"""


def image_command(module: str, libraries: Sequence[str]) -> list[str]:
    """It runs the module's `main`. Only the imports of that module see this machine's packages."""
    folders = [f"{_HOST}{folder}" for folder in _folders_of(libraries)]
    names = {"version": sys.version_info[:2], "libraries": ", ".join(libraries), "module": module}
    return ["python3", "-c", _CODE.format(folders=folders, **names)]


def image_binds(libraries: Sequence[str]) -> list[str]:
    """What `image_command` needs. In a checkout, the installed package only links to the source."""
    folders = {*_folders_of(libraries), Path(__file__).resolve().parents[2]}
    return [f"{folder}:{_HOST}{folder}:ro" for folder in sorted(folders)]


def _folders_of(libraries: Sequence[str]) -> list[Path]:
    folders = {Path(str(import_module(name).__file__)).parents[1] for name in libraries}
    return sorted({folder.resolve() for folder in (*folders, Path(__file__).parents[3])})
