"""`pilotage exec`."""

import os
from typing import Any

import click

from pilotage.cli.flags import folder_flags, open_client
from pilotage.core.model.remote_shell import rank_named
from pilotage.core.text import printable
from pilotage.gang.exec.caller import execute
from pilotage.inputs.options.values import as_timeout, parsed


@click.command(short_help="Inside a gang: run a command in another member's place.")
@click.argument("role")
@click.argument("rank")
@click.argument("words", nargs=-1, required=True, metavar="-- CMD ARG...")
@click.option("--shell", is_flag=True, help="Join the words and give them to sh, as ssh does.")
@click.option("--timeout", metavar="DURATION", help="How long the member may take to start. [default: 10m]")
@folder_flags
def exec(role: str, rank: str, words: tuple[str, ...], **flags: Any) -> int:
    """Run CMD with a member's folder, variables, CPUs, GPUs, memory limit and image.

    Input, output, signals and the exit code are CMD's. What it leaves running ends with that member.

    \b
    Example:
      pilotage exec worker 2 -- nvidia-smi
    """
    number = rank_named(rank)
    if number is None:
        raise click.UsageError(f"'{printable(rank, 80)}' is not a rank: they count from 0")
    argv = [os.fsencode(word) for word in words]
    if flags["shell"]:
        argv = [b"/bin/sh", b"-c", b" ".join(argv)]
    timeout = parsed("timeout", as_timeout, flags["timeout"]) or 600.0
    with open_client(flags) as client:
        return execute(client.channel, role, number, argv, timeout)
