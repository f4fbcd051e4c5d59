"""`pilotage matcher` and `pilotage pilot`: the two long-lived processes."""

from typing import Any

import click

from pilotage.cli.flags import (
    folder_flags,
    matcher_flags,
    offer_flags,
    open_client,
    pilot_flags,
    setting,
    start_timeout_flag,
)
from pilotage.cli.render.console import say


@click.group(short_help="Start or stop the service that holds the queue.")
def matcher() -> None:
    """The service that holds the queue, for pilots that come and go.

    \b
    Example:
      pilotage matcher start --detach
    """


@matcher.command(short_help="Start the matcher.")
@click.option("--detach", is_flag=True, help="Start it in the background, and return once it answers.")
@matcher_flags
@start_timeout_flag
@folder_flags
def start(**flags: Any) -> int:
    """Start the matcher: in this very process, unless --detach is given.

    \b
    Example:
      pilotage matcher start --detach --pilot-timeout 2m
    """
    with open_client(flags) as client:
        if flags["detach"]:
            from pilotage.service import start_matcher

            started = start_matcher(client)
            say(f"The matcher is running on {started.host}, pid {started.pid}.")
            return 0
    from pilotage.matcher.main import serve

    return serve(client.dir, client.settings)


@matcher.command(short_help="Stop the matcher.")
@folder_flags
def stop(**flags: Any) -> None:
    """Stop the matcher. Running jobs run on, and the next matcher takes their results.

    \b
    Example:
      pilotage matcher stop
    """
    from pilotage.fleets import list_fleets
    from pilotage.service import stop_matcher

    with open_client(flags) as client:
        owner = client.channel.look().owner
        if not stop_matcher(client):
            say("No matcher is running.")
        elif owner is not None and owner.purpose == "run":
            say("The matcher has stopped, but its `pilotage run` starts another. Ctrl-C or scancel ends it.")
        else:
            say("The matcher has stopped.")
            if held := [
                each.id for fleet in list_fleets(client) for each in fleet.allocations if not each.ended_at
            ]:
                say(
                    f"The fleets' allocations stay until their pilots give up (--matcher-timeout); "
                    f"to end them now: scancel {' '.join(held)}"
                )


@click.command(short_help="Run one pilot on this node.")
@setting("--name", "NAME", "What to call this pilot. [default: the node's name]")
@click.option("--every-node", is_flag=True, help="Run a pilot on each node of this Slurm allocation.")
@offer_flags
@pilot_flags
@start_timeout_flag
@folder_flags
def pilot(**flags: Any) -> int:
    """Run one pilot, which takes jobs from the state folder's matcher.

    What is not given is read from the Slurm allocation, else from the machine.

    \b
    Examples:
      pilotage pilot --cpus 8 --tag bigmem
      sbatch -N 4 --wrap 'exec pilotage pilot --every-node'
    """
    with open_client(flags) as client:
        folder, settings = client.dir, client.settings
    if flags["every_node"]:
        from pilotage.fleets import run_pilots_on_every_node

        return run_pilots_on_every_node(folder, settings)
    from pilotage.agent.main import run_pilot

    return run_pilot(folder, settings)
