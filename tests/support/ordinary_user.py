"""Running Pilotage as an ordinary user, since root hides permission faults.

The test run's own environment may be out of that user's reach. So under root, the package and its
dependencies are copied to a public folder, and run by a public Python of the same version.
"""

import configparser
import importlib.util
import os
import pwd
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DEPENDENCIES = "click markdown_it mdurl msgpack msgspec pygments rich setproctitle typing_extensions yaml zmq"


@dataclass(frozen=True)
class OrdinaryUser:
    python: str
    home: Path
    env: dict
    identity: dict
    """Keywords for `subprocess`."""

    def folder(self):
        """A new folder of this user's."""
        path = Path(tempfile.mkdtemp(dir=self.home))
        if self.identity:
            os.chown(path, self.identity["user"], self.identity["group"])
        return path

    def popen(self, *arguments, cwd=None, env=None, **keywords):
        """Python with these arguments, such as `-c CODE`."""
        env = {**self.env, **(env or {})}
        return subprocess.Popen(
            [self.python, *arguments], cwd=cwd or self.home, env=env, **self.identity, **keywords
        )

    def run(self, *arguments, **keywords):
        with self.popen(
            *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **keywords
        ) as process:
            stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@contextmanager
def ordinary_user():
    """`nobody` under root, and otherwise the present user. For a fixture of session or module scope."""
    with tempfile.TemporaryDirectory(prefix="pilotage-user-") as name:
        top = Path(name)
        (home := top / "home").mkdir()
        if os.geteuid() != 0:
            yield OrdinaryUser(sys.executable, home, dict(os.environ), {})
            return
        python = os.path.realpath(sys.executable)
        if not all(folder.stat().st_mode & stat.S_IXOTH for folder in Path(python).parents):
            python = f"/usr/bin/python{sys.version_info.major}.{sys.version_info.minor}"
        if not os.path.exists(python):
            pytest.skip(f"needs {python}, which an ordinary user can run: install the system's Python")
        nobody = pwd.getpwnam("nobody")
        top.chmod(0o755)
        os.chown(home, nobody.pw_uid, nobody.pw_gid)
        _copy_packages(top / "packages")
        # The user's own, so that what one process has compiled is kept for the next.
        subprocess.run(["chown", "-R", str(nobody.pw_uid), top / "packages"], check=True)
        env = {name: value for name, value in os.environ.items() if name.startswith("PILOTAGE_")}
        env |= {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "HOME": str(home),
            "PYTHONPATH": str(top / "packages"),
        }
        yield OrdinaryUser(
            python, home, env, {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        )


def _copy_packages(target):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    for line in config["options"]["package_dir"].strip().splitlines():
        package, folder = line.split(" = ")
        shutil.copytree(ROOT / folder, target / package.replace(".", "/"), dirs_exist_ok=True)
    for spec in filter(None, map(importlib.util.find_spec, DEPENDENCIES.split())):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        for path in [source, *source.parent.glob(f"*{source.name}.libs")]:
            (shutil.copytree if path.is_dir() else shutil.copy)(path, target / path.name)
