"""Flags that several commands share. Values stay as typed, for `inputs` to check."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from pilotage.cli.render.console import say
from pilotage.client import Client, selector
from pilotage.core.errors import InputError
from pilotage.core.model.settings import Settings
from pilotage.core.protocol.requests import Selector
from pilotage.inputs.options.values import as_words
from pilotage.inputs.settings import load_settings

_F = TypeVar("_F", bound=Callable[..., Any])
Flags = Mapping[str, Any]

SETTING_PREFIX = "setting_"


def together(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def setting(flag: str, metavar: str, help: str, **more: Any) -> Callable[[_F], _F]:
    """A flag that `settings_from` passes on, under the flag's own name."""
    return click.option(flag, SETTING_PREFIX + flag[2:].replace("-", "_"), metavar=metavar, help=help, **more)


folder_flags = together(
    click.option(
        "--dir",
        shell_complete=click.Path().shell_complete,  # As a type it would stat a folder that may hang.
        metavar="DIR",
        help="The state folder. [default: $PILOTAGE_DIR, else ./.pilotage]",
    ),
    click.option("--config", type=click.Path(readable=False), metavar="FILE", help="Settings, in TOML."),
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print JSON, one record on each line.")
filter_flags = together(
    click.option("--batch", type=int, metavar="N", help="Only the jobs of this batch."),
    click.option("--state", multiple=True, metavar="S", help="Only the jobs in this state. Repeatable."),
)
selection_flags = together(click.argument("ids", nargs=-1, metavar="[IDS]"), filter_flags)
take_over_flag = click.option(
    "--take-over",
    SETTING_PREFIX + "take_over",
    flag_value="yes",
    default=None,
    help="Take the state folder from a matcher that is suspended, or on another host.",
)
start_timeout_flag = setting("--start-timeout", "DURATION", "For each start-up step. [default: 60s]")
matcher_flags = together(
    setting("--host", "HOST", "The one address that the matcher listens on and advertises."),
    setting("--port", "PORT", "The matcher's port. [default: any free one]"),
    setting(
        "--pilot-timeout",
        "DURATION",
        "A pilot that is silent for this long is lost. [default: 10s "
        "plus a tenth of the time that its oldest job has run, at most 10m]",
    ),
    take_over_flag,
)
offer_flags = together(
    setting("--cpus", "N", "The CPUs to offer; they may exceed the machine's."),
    setting("--mem", "SIZE", "The memory to offer."),
    setting("--gpus", "N", "The GPUs to offer; with no visibility variable, devices 0 to N-1."),
    setting("--resource", "NAME=N", "A counted resource to offer. Repeatable.", multiple=True),
    setting("--tag", "TAG", "A tag that jobs may ask for. Repeatable.", multiple=True),
)
pilot_flags = together(
    setting("--scratch", "DIR", "Where jobs get their private folders."),
    setting("--image-cache", "DIR", "Where remote container images are kept."),
    setting("--walltime", "DURATION", "How long a pilot may live. [default: to the allocation's end]"),
    setting("--idle-timeout", "DURATION", "A pilot leaves after this long with no job."),
    setting("--matcher-timeout", "DURATION", "An idle pilot leaves after this long alone. [default: 5m]"),
    setting("--grace", "DURATION", "From SIGTERM to SIGKILL, when a job is ended."),
    click.option(
        "--no-pin", SETTING_PREFIX + "pin", flag_value="no", default=None, help="Do not bind jobs to CPUs."
    ),
)


def settings_from(flags: Flags) -> Settings:
    given = {
        name.removeprefix(SETTING_PREFIX): value
        for name, value in flags.items()
        if name.startswith(SETTING_PREFIX) and value != ()
    }
    return load_settings(given, None if flags["config"] is None else Path(flags["config"]))


def open_client(flags: Flags) -> Client:
    """For a command that has `folder_flags`."""
    if flags["dir"] == "":
        raise InputError("--dir: the value is empty")
    client = Client(flags["dir"], settings_from(flags))
    client.channel.on_notice = say
    return client


def open_reader(flags: Flags) -> Client:
    """For a command that only looks. In the wrong folder, its empty answer would pass for an empty queue."""
    client = open_client(flags)
    if not client.channel.has_store():
        say(f"Nothing has been submitted to {client.folder}; --dir or $PILOTAGE_DIR names another folder.")
    return client


def selection_from(flags: Flags, *, required: bool = False) -> Selector:
    if required and not (flags["ids"] or flags["state"] or flags["batch"] is not None):
        raise click.UsageError("say which jobs: IDS (as in 7, 1-100 or all), --batch N or --state S")
    ids = ",".join(flags["ids"]) if flags["ids"] else None
    return selector(ids, flags["batch"], as_words(flags["state"]))
