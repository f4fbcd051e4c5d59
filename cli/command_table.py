"""The list of commands, and running the one that the arguments name."""

import os
from importlib import import_module

import click

from pilotage import __version__
from pilotage.cli.render.console import say
from pilotage.core.errors import InputError
from pilotage.inputs.options.values import OptionError, unknown

# Each is the name of a module in `commands/`, and of the click command in it, with - for _.
COMMANDS = (
    *("run", "submit", "as-slurm", "wait"),
    *("status", "top", "batches", "pilots", "jobs", "show", "why", "logs", "results"),
    *("cancel", "hold", "release", "modify", "retry", "forget", "drain"),
    *("matcher", "pilot", "fleet", "exec"),
    *("web", "report", "profile", "doctor", "repro"),
)
COMPLETION_VARIABLE = "_PILOTAGE_COMPLETE"


class _LazyGroup(click.Group):
    """Imports a command's module when the command is first asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            name = cmd_name.replace("-", "_")
            command: click.Command = getattr(import_module(f"pilotage.cli.commands.{name}"), name)
            return command
        if ctx.resilient_parsing:
            return None
        raise click.UsageError(unknown("command", cmd_name, COMMANDS), ctx)


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, message="pilotage %(version)s")
def pilotage() -> None:
    """Run many jobs inside a few batch allocations.

    \b
    Examples:
      pilotage run tasks.txt                        one bash command on each line
      pilotage run --array 1-100 -- ./sim {index}   one job for each index
      pilotage status                               from another terminal, or a login node

    Every command has --help, and takes --dir and --config after its name. Results go to stdout, and
    progress and messages to stderr. A DURATION needs a unit, as in 90s, 10m, 1h30m or 1:30:00. A SIZE is
    written like 512M or 4G.
    """


def dispatch(arguments: list[str]) -> int:
    """Returns the exit code. Click's own `main` would exit with 1 on Ctrl-C and on a closed pipe."""
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(pilotage, {}, "pilotage", COMPLETION_VARIABLE, instruction)
    try:
        with pilotage.make_context("pilotage", arguments) as context:
            return int(pilotage.invoke(context) or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        say(error.format_message())
        return error.exit_code
    except click.UsageError as error:
        hint = f"\nTry `{error.ctx.command_path} --help`." if error.ctx else ""
        raise InputError(error.format_message() + hint) from None
    except OptionError as error:
        raise InputError(f"--{error.key.replace('_', '-')}: {error.problem}") from None
