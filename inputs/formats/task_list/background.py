"""A line that ends in `&`. A job ends with its shell, so the shell must stay for what the line started."""

import re

from pilotage.core.bash.syntax import BashSyntaxError, Script

_ONE_PLAIN_COMMAND = re.compile(rb"((?>[^&#\\\n]|(?<=>)&|&[&>])++)&")
_REMEMBER = b"& started+=($!);"
_WAIT = b' status=0; for pid in "${started[@]}"; do wait $pid || status=$?; done; exit $status'


def run_to_its_end(line: bytes) -> bytes:
    if b"&" not in line or not (line.rstrip().endswith(b"&") or b"#" in line):
        return line
    if plain := _ONE_PLAIN_COMMAND.fullmatch(line):  # A list may have millions.
        return plain[1].rstrip()
    try:
        script = Script(line)
    except BashSyntaxError:
        return line
    marks = [at for at in script.separators if line[at : at + 1] == b"&"]
    if not marks or marks[-1] != script.separators[-1]:
        return line
    if len(marks) == 1:
        end = max(command.end for command in script.commands)
        return line[:end] + (b" " + line[marks[0] + 1 :].lstrip(b" \t")).rstrip(b" ")
    pieces = [line[start + 1 : end] for start, end in zip([-1, *marks], marks, strict=False)]
    return b"started=(); " + _REMEMBER.join([*pieces, _WAIT]) + line[marks[-1] + 1 :]
