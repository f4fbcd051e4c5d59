"""The versions of bash that the tests run."""

import os
import shutil

import pytest

from environments import ROOT


def bash_folder(version):
    """For PATH. RHEL 8 has 4.4."""
    if version == "today":
        return os.path.dirname(shutil.which("bash"))
    if not (ROOT / f"build/bash-{version}/.installed").exists():
        pytest.skip(f"needs build/bash-{version}: run tests/testbed/install")
    return str(ROOT / f"build/bash-{version}/bin")
