import sys
from contextlib import closing

import click

from pilotage.cli.flags.common import flag, folder_flags, json_flag
from pilotage.cli.render.console import print_json, print_table, say
from pilotage.core.errors import InputError
from pilotage.core.units import plural
from pilotage.inputs.options.values import unknown


@click.command(short_help="Provoke failures, and show the recovery from each.")
@click.argument("names", nargs=-1, metavar="[SCENARIO]...")
@flag("--list", "List the scenarios instead of running them.")
@json_flag
@folder_flags
def repro(names: tuple[str, ...], **flags: object) -> int:
    """Provoke a failure in each SCENARIO, and check that no job is stuck, lost or counted twice.

    Without a SCENARIO, all of them run. Each starts its own matcher and pilots on this machine, in a folder
    under $TMPDIR. Your state folder, settings and allocation are not used.

    \b
    Examples:
      pilotage repro
      pilotage repro founding-story
    """
    from pilotage.harness.runner import run_scenarios
    from pilotage.harness.scenarios import SCENARIOS, summary

    for name in names:
        if name not in SCENARIOS:
            raise InputError(unknown("scenario", name, SCENARIOS))
    chosen = list(names or SCENARIOS)
    if flags["list"]:
        if flags["json"]:
            print_json({"scenario": name, "summary": summary(name)} for name in chosen)
        else:
            print_table(("SCENARIO", "SHOWS"), ((name, summary(name)) for name in chosen))
        return 0
    failed = []
    with closing(run_scenarios(chosen)) as results:
        for result in results:
            if flags["json"]:
                print_json([result])
            else:
                print(f"{result.scenario}: {summary(result.scenario)}")
                for event in result.timeline:
                    print(f"  {event.seconds:7.3f}s  {event.text}")
                recovery = f"passed: recovered in {result.recovery_seconds}s"
                print(f"  {recovery}\n" if result.passed else f"  FAILED: {result.problem}\n")
            sys.stdout.flush()
            failed += [] if result.passed else [result.scenario]
    verdict = f"{len(chosen) - len(failed)} of {plural(len(chosen), 'scenario')} passed"
    say(f"{verdict}. Failed: {', '.join(failed)}." if failed else f"{verdict}.")
    return 1 if failed else 0
