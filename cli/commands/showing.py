"""`pilotage web`, `report` and `profile`."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from pilotage.cli.flags import folder_flags, open_client
from pilotage.cli.render.console import print_table, say
from pilotage.core.errors import InputError, PilotageError
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.store.folder import open_private


@click.command(short_help="Serve a live, read-only dashboard.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="P", help="[default: any free one]")
@click.option(
    "--host", default="127.0.0.1", metavar="HOST", help="The address to listen on. [default: loopback]"
)
@click.option("--token-file", metavar="FILE", help="Keep the token here, so that it outlasts this command.")
@folder_flags
def web(**flags: Any) -> None:
    """Serve a live, read-only dashboard, and /metrics for Prometheus, until Ctrl-C.

    It prints the page's address. Whoever has the token in it can read every job's command and output.

    \b
    Example, on a login node and then on your own machine:
      pilotage web --port 8765
      ssh -L 8765:127.0.0.1:8765 login-node
    """
    with _needing("web", "flask", "prometheus_client", "waitress", "werkzeug"):
        from pilotage.web.server import serve
    token = secrets.token_urlsafe(24) if flags["token_file"] is None else _kept_token(flags["token_file"])
    with open_client(flags) as client:
        serve(client, flags["host"], flags["port"], token, lambda address: print(address, flush=True))


def _kept_token(path: str) -> str:
    with _as_input("--token-file", path), open(path, "a+", errors="replace", opener=open_private) as file:
        if (mode := os.fstat(file.fileno()).st_mode) & 0o004:
            raise InputError(f"--token-file: everyone can read {printable(path)}: use chmod o-r")
        if mode & 0o022:
            raise InputError(f"--token-file: others can write to {printable(path)}: use chmod go-w")
        if not file.tell():
            file.write(secrets.token_urlsafe(24))
        file.seek(0)
        token = file.read(1000).strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
        raise InputError(f"--token-file: {printable(path)} must hold 16 to 200 letters, digits, - or _")
    return token


@click.command(short_help="Write the dashboard as one HTML file.")
@click.option(
    "-o", "--output", required=True, metavar="FILE.html", help="The file to write, or - for stdout."
)
@folder_flags
def report(**flags: Any) -> None:
    """Write the overview, the timeline and the failed jobs as one file that needs no server.

    \b
    Example:
      pilotage report -o study.html
    """
    from pilotage.web.report import report as make_report

    with open_client(flags) as client:
        if not client.folder.has_store():
            raise InputError(f"nothing has been submitted to {client.folder}")
        page = make_report(client)
    if flags["output"] == "-":
        sys.stdout.buffer.write(page.encode())
        return
    with _as_input("-o", flags["output"]), open(flags["output"], "w", encoding="utf-8") as file:
        file.write(page)
    say(f"Wrote {printable(flags['output'])}.")


@click.command(short_help="Write RADICAL profiles, and say where the time went.")
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder for the .prof files.")
@folder_flags
def profile(**flags: Any) -> None:
    """Write the history in RADICAL's .prof format, and print where the time went.

    \b
    Example:
      pilotage profile -o profiles
    """
    from pilotage.diagnostics.profiles import break_down, load_radical, write_profiles

    with _needing("radical", "radical", "radical.utils"):
        load_radical()
    with open_client(flags) as client, _as_input("-o", flags["output"]):
        paths = write_profiles(client, Path(flags["output"]))
    say(f"Wrote {' and '.join(map(str, paths))}.")
    found = break_down(paths)

    def spent(cpu_seconds: float) -> tuple[str, str | None]:
        return f"{cpu_seconds:.1f}", f"{cpu_seconds / found.offered:.1%}" if found.offered else None

    rows: list[tuple[object, ...]] = []
    for name, phase in found.phases.items():
        mean = format_duration(phase.seconds / phase.count) if phase.count else None
        rows.append(
            (name, phase.count, mean, *((None, None) if name == "waiting" else spent(phase.cpu_seconds)))
        )
    rows.append(("idle", None, None, *spent(found.idle)))
    print_table(("PHASE", "ATTEMPTS", "MEAN", "CPU SECONDS", "OF PILOTS' TIME"), rows)


@contextmanager
def _needing(extra: str, *modules: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in modules:
            raise
        raise PilotageError(
            f"this command needs the extra [{extra}]. In Pilotage's source folder, run "
            f"`pip install '.[{extra}]'`, or `bin/setup {extra}` if you use bin/pilotage"
        ) from None


@contextmanager
def _as_input(flag: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{flag}: cannot write {printable(path)}: {error.strerror or error}") from None
