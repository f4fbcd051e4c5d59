import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def fresh_copy(tmp_path_factory):
    """The working tree as a clone would have it, at a path that needs quoting."""
    copy = tmp_path_factory.mktemp("copy") / "my checkout"
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", *ignored))
    return copy
