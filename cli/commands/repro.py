"""`pilotage repro`: the stuck-job harness."""

from __future__ import annotations

import sys
from contextlib import closing
from typing import TYPE_CHECKING

import click
import msgspec

from pilotage.cli.flags import folder_flags, json_flag
from pilotage.cli.render.console import print_json, print_table, say
from pilotage.core.errors import InputError
from pilotage.core.units import plural
from pilotage.inputs.options.values import unknown

if TYPE_CHECKING:
    from pilotage.harness.story import Story


@click.command(short_help="Inject faults, and check that no job gets stuck.")
@click.argument("names", nargs=-1, metavar="[SCENARIO]...")
@click.option("--list", "as_list", is_flag=True, help="List the scenarios.")
@json_flag
@folder_flags
def repro(names: tuple[str, ...], as_list: bool, as_json: bool, **_: object) -> int:
    """Inject one fault in each scenario, and check that no job is stuck, lost or doubly accepted.

    Each starts its own matcher and pilots on loopback, in a folder under $TMPDIR. Your state folder,
    settings and allocation are not used.

    \b
    Examples:
      pilotage repro
      pilotage repro founding-story
    """
    from pilotage.harness.runner import play_all
    from pilotage.harness.scenarios import SCENARIOS, summary

    for name in names:
        if name not in SCENARIOS:
            raise InputError(unknown("scenario", name, SCENARIOS))
    chosen = list(names or SCENARIOS)
    if as_list and as_json:
        print_json({"scenario": name, "summary": summary(name)} for name in chosen)
    elif as_list:
        print_table(("SCENARIO", "SHOWS"), ((name, summary(name)) for name in chosen))
    if as_list:
        return 0
    failed = []
    with closing(play_all(chosen)) as stories:
        for story in stories:
            if as_json:
                print_json([msgspec.to_builtins(story)])
            else:
                _tell(story, summary(story.scenario))
            sys.stdout.flush()
            failed += [] if story.passed else [story.scenario]
    verdict = f"{len(chosen) - len(failed)} of {plural(len(chosen), 'scenario')} passed"
    say(f"{verdict}. Failed: {', '.join(failed)}." if failed else f"{verdict}.")
    return 1 if failed else 0


def _tell(story: Story, summary: str) -> None:
    print(f"{story.scenario}: {summary}")
    for event in story.timeline:
        print(f"  {event.seconds:7.3f}s  {event.text}")
    print(
        f"  passed: recovered in {story.recovery_seconds}s\n"
        if story.passed
        else f"  FAILED: {story.problem}\n"
    )
