import os
from collections.abc import Callable
from contextlib import closing
from functools import partial

import click

from pilotage.cli.flags.common import Flags, command, flag
from pilotage.client import Client
from pilotage.connection.channel import Channel
from pilotage.connection.patience import SilenceError
from pilotage.core.payload.remote_shell import rank_named
from pilotage.core.protocol.requests import Execute
from pilotage.core.text import printable
from pilotage.gang.exec.caller import ExecCaller
from pilotage.gang.network import own_address
from pilotage.inputs.options.values import as_timeout, parsed


@command(
    "From inside a gang, run a command in another member.",
    click.argument("role"),
    click.argument("rank"),
    click.argument("words", nargs=-1, required=True, metavar="-- CMD ARG..."),
    flag("--shell", "Join the words with spaces and give them to sh, as ssh does."),
    flag("--timeout DURATION", "How long to wait for the member to start. [default: 10m]"),
)
def exec(client: Client, flags: Flags) -> int:
    """From one member of a gang, run CMD with another's folder, variables, CPUs, GPUs, memory and image.

    ROLE and RANK name the other member; ranks count from 0. Input, output, signals and the exit code pass
    between this command and CMD. Whatever CMD leaves running ends with that member.

    \b
    Example:
      pilotage exec worker 2 -- nvidia-smi
    """
    number = rank_named(flags["rank"])
    if number is None:
        raise click.UsageError(f"'{printable(flags['rank'], 80)}' is not a rank: they count from 0")
    argv = [os.fsencode(word) for word in flags["words"]]
    if flags["shell"]:
        argv = [b"/bin/sh", b"-c", b" ".join(argv)]
    timeout = parsed("timeout", as_timeout, flags["timeout"]) or 600.0
    channel, access = client.channel, client.channel.folder.read_access()
    host = own_address(access.addresses) if access else channel.settings.host
    with closing(ExecCaller(flags["role"], number, host)) as caller:
        caller.reach(partial(_ask, channel), timeout)
        channel.close()
        return caller.run(argv)


def _ask(channel: Channel, request: Execute, gives_up: Callable[[float], bool]) -> bool | SilenceError:
    try:
        with channel.patience.until(gives_up):
            return channel.call(request, bool)
    except SilenceError as error:
        return error
