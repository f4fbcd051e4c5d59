"""Virtual environments kept in build/, with Pilotage installed in them as a package."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# uv, and C left unoptimised, save a tenth of the whole suite's time.
UV = (sys.executable, "-m", "uv", "--quiet")
UV_ENV = os.environ | {"CFLAGS": "-O0", "UV_NATIVE_TLS": "1"}


def run(*argv, **options):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(target):
    """The working tree as a clone would have it."""
    ignored = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    return shutil.copytree(ROOT, target, ignore=shutil.ignore_patterns(".git", *ignored))


def cached_environment(name, *installs, extra=None):
    """The folder of one that has had `pip install` with each list of words, and then today's Pilotage."""
    venv, sources = ROOT / "build" / name, _sources()
    venv.parent.mkdir(exist_ok=True)

    def create():
        run(sys.executable, "-m", "venv", "--clear", "--without-pip", venv)
        for words in installs:
            _pip_install(venv, *words)

    with open(venv.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _unless_current(venv / "made-from", (installs, sys.version, venv), create)
        _unless_current(venv / "pilotage-from", sources, lambda: _install_pilotage(venv, sources, extra))
    return venv


def _pip_install(venv, *words):
    run(*UV, "pip", "install", "--python", venv / "bin/python", *words, env=UV_ENV)


def _unless_current(stamp, inputs, build):
    fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
    if not stamp.exists() or stamp.read_text() != fingerprint:
        stamp.unlink(missing_ok=True)
        build()
        stamp.write_text(fingerprint)


def _install_pilotage(venv, sources, extra):
    """From a copy, since a build leaves files beside its sources."""
    with tempfile.TemporaryDirectory() as copy:
        for name, content in sources.items():
            Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
            Path(copy, name).write_bytes(content)
        _pip_install(venv, f"{copy}[{extra}]" if extra else copy)


def _sources():
    folders = [ROOT / "plugins", *(init.parent for init in ROOT.glob("*/__init__.py"))]
    paths = [path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts]
    paths += [ROOT / "pyproject.toml", ROOT / "setup.cfg", *ROOT.glob("README.md")]
    return {str(path.relative_to(ROOT)): path.read_bytes() for path in sorted(paths) if path.is_file()}
