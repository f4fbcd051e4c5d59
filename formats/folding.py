"""Bash lines that YAML has joined with spaces, where their author meant them apart."""

import re
from itertools import pairwise

from pilotage.formats.yaml_text import Node

_WRAP_COLUMN = 78
"""Programs that write YAML wrap a long value at about this column."""
_LEADS_ON = re.compile(r".*[|&;({]|do|then|else")
_FOLLOWS_ON = tuple("-|&;<>")


def refuse_folded_commands(node: Node, title: str, key: str) -> None:
    """Joined, `rm -r tmp` and `./sim data` would remove all three."""
    for item in node.items():
        for before, after in pairwise(item.typed_lines):
            if not (before.strip() and after.strip()):
                continue
            last, first = before.split()[-1], after.split()[0]
            if last.endswith("\\") and f"{last} {first}" in item.value:
                problem = "YAML joins these lines with spaces, so a backslash would escape a space"
                raise item.error(f"{title}: {key}: {problem}; write `{key}: |`")
            is_wrapped = len(before) + len(first) >= _WRAP_COLUMN
            if not (item.quoted or is_wrapped or _LEADS_ON.fullmatch(last) or first.startswith(_FOLLOWS_ON)):
                fix = f"write `{key}: |` for several commands, or `{key}: >` for one"
                raise item.error(f"{title}: {key}: YAML joins these lines into one command; {fix}")
