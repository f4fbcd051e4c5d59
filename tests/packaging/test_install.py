"""Installed in the usual ways, outside the checkout, Pilotage runs its main job."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from environments import UV, UV_ENV, run

pytestmark = pytest.mark.timeout(400)  # Builds download their tools.


def wheel_from_sdist(source, folder, python):
    run(*UV, "build", "--out-dir", folder, source, env=UV_ENV)  # Makes the wheel from the sdist.
    [wheel] = folder.glob("*.whl")
    run(*UV, "pip", "install", "--python", python, wheel, env=UV_ENV)


def git_url(source, folder, python):
    shutil.copytree(source, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "-m", "Everything", cwd=folder)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", f"git+{folder.as_uri()}")


@pytest.mark.parametrize("install", [wheel_from_sdist, git_url])
def test_an_installation_is_one_package_that_runs_the_example(install, fresh_copy, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    install(fresh_copy, tmp_path / "package", venv / "bin/python")

    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    [record] = site_packages.glob("pilotage-*.dist-info/RECORD")
    files = {line.split(",")[0] for line in record.read_text().splitlines()}
    modules = {
        "pilotage/" + str(path.relative_to(fresh_copy)).removeprefix("api/")
        for init in fresh_copy.glob("*/__init__.py")
        for path in init.parent.rglob("*.py")
    }
    assert modules | {"pilotage/py.typed"} <= files
    installed = {path.name.partition("-")[0].lower() for path in site_packages.glob("*.dist-info")}
    assert "pyzmq" in installed
    assert not [
        name for name in installed if name.startswith(("snakemake", "dirac", "dask", "distributed", "parsl"))
    ]
    elsewhere = {file for file in files if file.split("/")[0] not in ("pilotage", record.parent.name)}
    plugins = {str(path.relative_to(fresh_copy / "plugins")) for path in fresh_copy.glob("plugins/**/*.py")}
    assert elsewhere == {os.path.relpath(venv / "bin/pilotage", site_packages), *plugins}

    shutil.copytree(fresh_copy / "configs", tmp_path / "configs")
    run(venv / "bin/pilotage", "run", "configs/examples/tasks.txt", cwd=tmp_path)
    run(
        venv / "bin/python",
        "-c",
        "import pilotage; assert pilotage.Executor(1).submit(abs, -1).result() == 1",
    )
