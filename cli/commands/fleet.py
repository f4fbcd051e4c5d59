"""`pilotage fleet`."""

import shlex
from typing import Any

import click

from pilotage import fleets
from pilotage.cli.flags import folder_flags, json_flag, matcher_flags, offer_flags, open_client, pilot_flags
from pilotage.cli.render.console import print_json, print_table, say
from pilotage.client import Client
from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.core.units import format_duration
from pilotage.service import ensure_service

_COUNT = click.IntRange(1, 100_000)
_fleet_argument = click.argument("ids", nargs=-1, metavar="[ID | all]")


@click.group(short_help="Let the matcher get allocations from Slurm by itself.")
def fleet() -> None:
    """Let the matcher submit pilots to Slurm while jobs wait, and give the nodes back when none do.

    \b
    Example:
      pilotage fleet add --walltime 4h --max-allocations 10 -- --partition=compute
    """


class _AddCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} Options for sbatch go after --.", ctx) from None


@fleet.command(cls=_AddCommand, short_help="Add a fleet.")
@click.option(
    "--max-allocations", type=_COUNT, default=1, metavar="N", help="Pending and running. [default: 1]"
)
@click.option(
    "--nodes", type=_COUNT, default=1, metavar="N", help="In each allocation, at most. [default: 1]"
)
@offer_flags
@pilot_flags
@matcher_flags
@json_flag
@folder_flags
@click.argument("sbatch_args", nargs=-1, type=click.UNPROCESSED, metavar="[-- SBATCH_ARGS]")
def add(**flags: Any) -> None:
    """Add a fleet, and start a detached matcher if none is running.

    --walltime is each allocation's time limit. An allocation is given back after --idle-timeout (2m) with no
    job. It has whole nodes, unless the arguments for sbatch ask for CPUs.

    \b
    Examples:
      pilotage fleet add --walltime 4h --max-allocations 10 -- --partition=compute --account=x
      pilotage fleet add --walltime 1h -- --partition=gpu --gres=gpu:4
    """
    with open_client(flags) as client:
        spec = fleets.describe_fleet(client, flags["sbatch_args"], flags["max_allocations"], flags["nodes"])
        if started := ensure_service(client):
            say(f"Started a matcher on {started.host}, pid {started.pid}.")
        number = fleets.add_fleet(client, spec)
    if flags["as_json"]:
        print_json([{"id": number}])
    else:
        print(f"Fleet {number} was added. Its nodes should offer {spec.estimate.resources.describe()}.")


@fleet.command("list", short_help="List the fleets, and say what each is doing.")
@json_flag
@folder_flags
def list_(**flags: Any) -> None:
    """List the fleets with their allocations, and say why each is asking for nodes or not.

    \b
    Example:
      pilotage fleet list
    """
    with open_client(flags) as client:
        found = fleets.list_fleets(client)
    if flags["as_json"]:
        print_json(each.as_json() for each in found)
        return
    print_table(
        ("FLEET", "STATE", "RUNNING", "PENDING", "MOST", "NODES", "WALLTIME", "SBATCH"), map(_row, found)
    )
    for each in found:
        print(f"Fleet {each.id} {printable(each.reason)}.")


def _row(each: fleets.FleetRecord) -> tuple[object, ...]:
    running, pending = (
        ",".join(allocation.id for allocation in each.allocations if allocation.state == state) or None
        for state in ("running", "pending")
    )
    walltime, arguments = format_duration(each.walltime), shlex.join(each.sbatch_args)
    return each.id, each.state, running, pending, each.max_allocations, each.nodes, walltime, arguments


@fleet.command(short_help="Remove a fleet.")
@_fleet_argument
@folder_flags
def remove(**flags: Any) -> None:
    """Remove a fleet. Its pending allocations are cancelled; its pilots finish their jobs, and leave.

    \b
    Example:
      pilotage fleet remove 1
    """
    with open_client(flags) as client:
        for number in _chosen(client, flags["ids"]):
            fleets.remove_fleet(client, number)
            say(f"Fleet {number} was removed.")


@fleet.command(short_help="Let a paused fleet try again.")
@_fleet_argument
@folder_flags
def resume(**flags: Any) -> None:
    """Let a paused fleet try again at once.

    \b
    Example:
      pilotage fleet resume 1
    """
    with open_client(flags) as client:
        for number in _chosen(client, flags["ids"]):
            fleets.resume_fleet(client, number)
            say(f"Fleet {number} will try again.")


def _chosen(client: Client, words: tuple[str, ...]) -> list[int]:
    known = [each.id for each in fleets.list_fleets(client) if each.state != "removed"]
    if words == ("all",) or (not words and len(known) == 1):
        return known
    listed = f"the fleets are {', '.join(map(str, known))}" if known else "there are no fleets"
    if not words:
        raise InputError(f"say which fleet, or all: {listed}")
    if unknown := [word for word in words if word not in map(str, known)]:
        raise InputError(f"there is no fleet {printable(unknown[0], 40)}: {listed}")
    return list(map(int, words))
