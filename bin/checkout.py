"""Make a checkout usable in place. Needs only the standard library.

    checkout.py run | dev    build the virtual environment .envs/run or .envs/dev, unless it is current
    checkout.py EXTRA        add an extra, such as web or radical, to .envs/run from now on
    checkout.py typing       lay out the source as one package in build/typing, for mypy and editors

An environment is built aside and published by one rename, so a caller sees a whole one or none, even
where locks hold within one host only. The source is linked into it, not installed: edits and new files
count at once, and no import hook slows the start of every process.
"""

import configparser
import contextlib
import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tomllib
import uuid
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).resolve().parent.parent
ENVS = ROOT / ".envs"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
STAMP = "built-from"

PACKAGE_INIT = """\
# Written by bin/checkout.py: `pilotage` is the checkout's api/ folder, plus the folders linked here.
__path__.insert(0, __import__("os").path.realpath(__path__[0] + "/.api"))
exec(type(__loader__)(__name__, __path__[0] + "/__init__.py").get_code(__name__))
"""
CONSOLE_SCRIPT = """\
#!{python}
import sys
from {module} import {function}
sys.exit({function}())
"""


def packages() -> dict[str, Path]:
    """The folder of each package, as setup.cfg maps them."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    pairs = (line.split(" = ") for line in config["options"]["package_dir"].strip().splitlines())
    return {name: ROOT / folder for name, folder in pairs}


def subpackages() -> dict[str, Path]:
    return {name.split(".")[1]: folder for name, folder in packages().items() if name.startswith("pilotage.")}


def plugins() -> dict[str, Path]:
    """Top-level packages whose names other tools dictate."""
    return {name: folder for name, folder in packages().items() if name.split(".")[0] != "pilotage"}


def link(path: Path, target: Path) -> None:
    """Point `path` at `target` in one step. The link is relative, so the checkout can be moved."""
    staged = path.with_name(f".link-{uuid.uuid4().hex}")
    staged.symlink_to(os.path.relpath(target, path.parent))
    staged.replace(path)


def link_typing_tree() -> None:
    package = ROOT / "build/typing/pilotage"
    shutil.rmtree(package, ignore_errors=True)
    package.mkdir(parents=True)
    modules = {path.name: path for path in ROOT.glob("api/*") if path.name != "__pycache__"}
    for name, target in (modules | subpackages()).items():
        link(package / name, target)


def link_source(env: Path) -> None:
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(env)}))
    package = site_packages / "pilotage"
    package.mkdir()
    (package / "__init__.py").write_text(PACKAGE_INIT)
    for name, folder in ({".api": ROOT / "api"} | subpackages()).items():
        link(package / name, folder)
    for name, folder in plugins().items():
        link(site_packages / name, folder)

    metadata = site_packages / f"pilotage-{PROJECT['version']}.dist-info/METADATA"
    metadata.parent.mkdir()
    metadata.write_text(f"Metadata-Version: 2.1\nName: pilotage\nVersion: {PROJECT['version']}\n")

    module, function = PROJECT["scripts"]["pilotage"].split(":")
    script = env / "bin/pilotage"
    script.write_text(CONSOLE_SCRIPT.format(python=env / "bin/python", module=module, function=function))
    script.chmod(0o755)


def run_step(step: str, *argv: str | Path) -> None:
    # The caller's stdin may be a task list, and its stdout is for results.
    if subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        raise OSError(f"{step} failed")


def can_lend_pip() -> bool:
    """Whether this Python has a pip that can install into another environment."""
    try:
        return int(importlib.metadata.version("pip").partition(".")[0]) >= 23
    except importlib.metadata.PackageNotFoundError:
        return False


def take_turn(lock: TextIO, kind: str) -> str:
    """Wait for other builds, and return how this one's name begins."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError:  # Each builds for itself, under a name that no holder of the lock takes for a leftover.
        return f"{kind}+"
    # Only this host's leftovers are sure to be dead: the lock may not reach other hosts.
    prefix = f"{kind}-{socket.gethostname()}+"
    for leftover in ENVS.glob(f"{prefix}*"):
        if not (leftover / STAMP).exists():
            shutil.rmtree(leftover, ignore_errors=True)
    return prefix


def build_environment(env: Path, requirements: list[str], fingerprint: str) -> None:
    # Giving it a pip of its own, or compiling modules that are never imported, would triple the wait.
    python, lends_pip = env / "bin/python", can_lend_pip()
    create = [sys.executable, "-I", "-m", "venv", *["--without-pip"] * lends_pip, env]
    run_step("creating a virtual environment", *create)
    pip = [sys.executable if lends_pip else python, "-I", "-m", "pip", *["--python", python] * lends_pip]
    install = ["install", "--quiet", "--disable-pip-version-check", "--no-input", "--no-user", "--no-compile"]
    install.append("--prefer-binary")  # The newest wheels may need a newer libc than the site has.
    run_step("installing the dependencies (which needs a package index)", *pip, *install, *requirements)
    link_source(env)
    (env / STAMP).write_text(fingerprint)


def open_lock(kind: str) -> TextIO:
    try:
        ENVS.mkdir(exist_ok=True)
        return open(ENVS / f"{kind}.lock", "w")
    except OSError as error:
        advice = f"run `bin/setup {kind}` where it can be written, or install Pilotage with pip"
        raise OSError(f"its environment must be built in {ENVS}: {error.strerror}; {advice}") from None


def chosen_extras() -> set[str]:
    return {extra for extra in EXTRAS if (ENVS / f"with-{extra}").exists()}


def ensure_environment(kind: str, *new_extras: str) -> None:
    extras = {"dev", "web"} if kind == "dev" else chosen_extras() | set(new_extras)
    requirements = PROJECT["dependencies"] + [each for extra in sorted(extras) for each in EXTRAS[extra]]
    inputs = (requirements, sorted(packages()), PROJECT["version"], PROJECT["scripts"], PACKAGE_INIT)
    fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
    stamp = ENVS / kind / STAMP

    def is_current() -> bool:
        return (ENVS / kind / "bin/python").exists() and stamp.exists() and stamp.read_text() == fingerprint

    if not is_current():
        with open_lock(kind) as lock:
            env = ENVS / f"{take_turn(lock, kind)}{uuid.uuid4().hex[:8]}"
            if not is_current():
                print(f"pilotage: setting up {ENVS / kind} (only needed once)", file=sys.stderr)
                try:
                    build_environment(env, requirements, fingerprint)
                except BaseException:
                    shutil.rmtree(env, ignore_errors=True)
                    raise
                link(ENVS / kind, env)
    with contextlib.suppress(OSError):  # The launcher compares dates. A read-only checkout comes here again.
        stamp.touch()
    for extra in new_extras:  # Only now, so that one that cannot be installed is not tried for ever.
        (ENVS / f"with-{extra}").touch()
    if kind == "dev" and not os.path.lexists(ROOT / ".venv"):
        link(ROOT / ".venv", ENVS / kind)


def main() -> int:
    try:
        match sys.argv[1:]:
            case ["run" | "dev" as kind]:
                ensure_environment(kind)
            case ["typing"]:
                link_typing_tree()
            case [extra] if extra in EXTRAS:
                ensure_environment("run", extra)
            case _:
                print(__doc__, file=sys.stderr)
                return 2
    except OSError as error:
        print(f"pilotage: cannot set up {ROOT}: {error}", file=sys.stderr)
        return 3
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
