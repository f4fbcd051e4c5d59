"""MkDocs hooks."""

import re
from inspect import cleandoc
from textwrap import dedent

import click

from pilotage.cli.command_table import pilotage

# click does not rewrap a paragraph that begins with \b. In Markdown, only a code block keeps its lines.
_VERBATIM = re.compile(r"^\x08\n((?:.+\n?)+)", re.MULTILINE)


def on_startup(**_):
    fence_examples(pilotage)


def fence_examples(command):
    command.help = _VERBATIM.sub(
        lambda found: f"```text\n{dedent(found[1]).rstrip()}\n```\n", cleandoc(command.help)
    )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            fence_examples(command.get_command(context, name))
