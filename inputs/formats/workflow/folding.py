"""Bash lines that YAML has joined with spaces, where their author meant them apart."""

import re
import shutil
from itertools import pairwise

from pilotage.inputs.text.yaml_text import YamlNode

_WRAP_COLUMN = 80
_LEADS_ON = re.compile(r".*[|&;({]|do|then|else")
_FOLLOWS_ON = tuple("-|&;<>")
_COMMAND = re.compile(r"\./.*|cd|export|source|module|conda|exit|if|for|while")


def refuse_folded_commands(node: YamlNode, title: str, key: str) -> None:
    """Joined, `rm -r tmp` and `./sim data` would remove all three."""
    for item in node.items():
        for before, after in pairwise(item.typed_lines):
            if not (before.strip() and after.strip()) or (
                item.style == ">" and _indent(before) != _indent(after)
            ):
                continue
            last, first = before.split()[-1], after.split()[0]
            if last.endswith("\\"):
                if f"{last} {first}" not in item.value:  # The line break was escaped, or kept.
                    continue
                problem = "YAML joins these lines with spaces, so a backslash would escape a space"
                raise item.error(f"{title}: {key}: {problem}; write `{key}: |`")
            if not (
                _LEADS_ON.fullmatch(last) or first.startswith(_FOLLOWS_ON) or _goes_on(item, before, first)
            ):
                fix = f"write `{key}: |` for several commands, or `{key}: >` for one"
                raise item.error(f"{title}: {key}: YAML joins these lines into one command; {fix}")


def _goes_on(item: YamlNode, before: str, first: str) -> bool:
    """Whether a line that begins with the word `first` goes on from the line `before`."""
    if first == item.text("a command").split()[0]:
        return False
    if item.style == ">":
        return True
    if _COMMAND.fullmatch(first) or shutil.which(first):
        return False
    return bool(item.style) or _is_wrapped(item, before)


def _is_wrapped(item: YamlNode, line: str) -> bool:
    """As libyaml writes a long value: from its key's line, and up to the first space beyond the margin."""
    starts_at_key = re.match(r"\s*(?:- |\S.*?: )", item.typed_lines[0])
    return bool(starts_at_key) and line.rfind(" ") <= _WRAP_COLUMN < len(line)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
