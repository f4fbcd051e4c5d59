from pilotage.cli.flags.common import Flags, command, flag, needing, writing_to
from pilotage.cli.render.console import print_table, say
from pilotage.client import Client
from pilotage.core.units import format_duration


@command(
    "Write RADICAL profiles, and say where the time went.",
    flag("--output DIR", "The folder in which to write the .prof files.", "-o", required=True),
)
def profile(client: Client, flags: Flags) -> None:
    """Write the history of jobs and pilots in RADICAL's .prof format, and print where the pilots' time went.

    \b
    Example:
      pilotage profile -o profiles
    """
    from pilotage.diagnostics.profiles import break_down, load_radical

    with needing("radical", "radical"):
        load_radical()
    with writing_to("-o", flags["output"]):
        paths = client.profile(flags["output"])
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
