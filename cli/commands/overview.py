"""`pilotage status`, `batches` and `pilots`."""

from typing import Any

import click

from pilotage.cli.flags import folder_flags, json_flag, open_reader
from pilotage.cli.render.console import print_json, print_table, say, shown_counts, shown_time, warn_if_stale
from pilotage.core.text import printable
from pilotage.core.units import format_duration, format_size
from pilotage.records import BatchRecord, PilotRecord, Status


@click.command(short_help="Count the jobs in each state.")
@json_flag
@folder_flags
def status(**flags: Any) -> None:
    """Count the jobs in each state, and say whether a matcher is running.

    \b
    Example:
      pilotage status --json | jq .jobs.Failed
    """
    with open_reader(flags) as client:
        found = client.status()
    if flags["as_json"]:
        print_json([found.as_json()])
    else:
        _print_status(found)
    warn_if_stale(not found.matcher.alive, found.jobs["Matched"] + found.jobs["Running"])


def _print_status(found: Status) -> None:
    print(f"Jobs:     {shown_counts(found.jobs)}")
    if found.matcher.alive:
        print(f"Pilots:   {shown_counts(found.pilots)}")
        print(f"Matcher:  running on {printable(found.matcher.host or '')}, pid {found.matcher.pid}")
    else:
        print(f"Matcher:  none answered; these counts are as of {shown_time(found.as_of)}")
    if found.trouble:
        print(f"Trouble:  {printable(found.trouble)}")


@click.command(short_help="List the batches, with their sources and counts.")
@json_flag
@folder_flags
def batches(**flags: Any) -> None:
    """List the batches, with their sources and counts. Each `run` or `submit` makes one.

    \b
    Example:
      pilotage batches
    """
    with open_reader(flags) as client:
        found = list(client.batches())
        if flags["as_json"]:
            print_json(batch.as_json() for batch in found)
        else:
            print_table(("BATCH", "SUBMITTED", "IDS", "JOBS", "SOURCE"), map(_batch_row, found))
        warn_if_stale(client.stale, sum(batch.jobs["Matched"] + batch.jobs["Running"] for batch in found))


def _batch_row(batch: BatchRecord) -> tuple[object, ...]:
    ids = batch.first if batch.first == batch.last else f"{batch.first}-{batch.last}"
    return batch.batch, shown_time(batch.created_at), ids, shown_counts(batch.jobs), batch.source


@click.command(short_help="List the pilots, with what they offer and use.")
@json_flag
@folder_flags
def pilots(**flags: Any) -> None:
    """List the pilots, past and present, with what they offer and use.

    \b
    Example:
      pilotage pilots --json | jq -r 'select(.state == "quarantined") | .reason'
    """
    with open_reader(flags) as client:
        found = list(client.pilots())
        if flags["as_json"]:
            print_json(pilot.as_json() for pilot in found)
        else:
            header = ("NAME", "STATE", "JOBS", "CPUS", "MEM", "GPUS", "TIME LEFT", "OFFERS", "NOTE")
            print_table(header, map(_pilot_row, found))
        if client.stale and any(pilot.state not in ("lost", "ended") for pilot in found):
            say("No matcher answered, so the pilots' states may be stale.")


def _pilot_row(pilot: PilotRecord) -> tuple[object, ...]:
    offers = [*pilot.tags, *(f"{name}={count}" for name, count in pilot.resources.items())]
    notes = [pilot.reason, pilot.reserved_for and f"reserved for job {pilot.reserved_for}"]
    return (
        pilot.name,
        pilot.state,
        pilot.jobs,
        f"{pilot.cpus_used:g}/{pilot.cpus:g}",
        format_size(pilot.mem),
        pilot.gpus,
        None if pilot.seconds_left is None else format_duration(pilot.seconds_left),
        ",".join(offers + ["containers"] * pilot.containers) or None,
        "; ".join(str(note) for note in notes if note),
    )
