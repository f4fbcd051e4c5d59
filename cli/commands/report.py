import sys

from pilotage.cli.flags.common import Flags, command, flag, writing_to
from pilotage.cli.render.console import say
from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.text import printable


@command(
    "Write the dashboard as one HTML file.",
    flag("--output FILE.html", "The file to write, or - for stdout.", "-o", required=True),
)
def report(client: Client, flags: Flags) -> None:
    """Write the dashboard's overview, timeline and failed jobs as one HTML file that needs no server.

    \b
    Example:
      pilotage report -o study.html
    """
    from pilotage.web.report import report as make_report

    if not client.folder.has_store():
        raise InputError(f"nothing has been submitted to {client.folder}")
    page, path = make_report(client), flags["output"]
    if path == "-":
        sys.stdout.buffer.write(page.encode())
        return
    with writing_to("-o", path), open(path, "w", encoding="utf-8") as file:
        file.write(page)
    say(f"Wrote {printable(path)}.")
