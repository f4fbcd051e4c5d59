"""A command's flags, read as Slurm's commands read theirs: in any order, and abbreviated."""

import getopt
import re
from collections.abc import Mapping
from typing import NamedTuple

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.integrations.slurm import VERSION
from pilotage.integrations.slurm.invocation import Invocation

_FLAG = re.compile(r"(?:-(\w)/)?([\w-]+)(=?)")


class CommandFlags(NamedTuple):
    """Each is written as `-j/jobs=`: its letter if it has one, its name, and `=` if it takes a value."""

    honoured: str
    refused: str = ""
    """Slurm has these. They are read, so that they can go to the real command with a job of the site's."""
    variables: Mapping[str, str] = {}
    """The flag that each variable stands for."""
    synonyms: Mapping[str, str] = {}
    """The name under which a flag's values are kept, if not its own."""


class Options:
    """The flags of one call, by name. Those that are typed win over variables."""

    def __init__(self, call: Invocation, flags: CommandFlags) -> None:
        self._call, self._flags = call, flags
        known = _FLAG.findall(f"{flags.honoured} {flags.refused} help usage -V/version")
        letters = "".join(letter + ":" * len(equals) for letter, _, equals in known if letter)
        try:
            typed, self.words = getopt.gnu_getopt(
                list(call.arguments), letters, [*{name + equals for _, name, equals in known}]
            )
        except getopt.GetoptError as error:
            raise InputError(printable(error.msg, 200)) from None
        meanings = {
            spelling: (flags.synonyms.get(name, name), equals)
            for letter, name, equals in known
            for spelling in (f"-{letter}", f"--{name}")
        }
        self._typed = [(meanings[flag][0], value) for flag, value in typed]
        # Slurm's commands differ in their plurals, so a flag is passed on by its letter if it has one.
        spellings = {f"--{name}": f"-{letter}" for letter, name, _ in known if letter}
        self._spelt = [
            [spellings.get(flag, flag), *([value] if meanings[flag][1] else [])] for flag, value in typed
        ]
        self._values = {
            name: [value]
            for variable, name in flags.variables.items()
            if (value := call.environ.get(variable))
        }
        for name in dict(self._typed):
            self._values[name] = [value for each, value in self._typed if each == name]

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def was_typed(self, name: str) -> bool:
        return name in dict(self._typed)

    def last(self, name: str, default: str = "") -> str:
        return self._values.get(name, [default])[-1]

    def every(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def items(self, name: str) -> list[str]:
        """Those of a list with commas, which the flag may give in several parts."""
        return [item for value in self.every(name) for item in value.split(",") if item]

    def typed_without(self, *names: str) -> list[str]:
        """The other flags, for the real command."""
        kept = (words for (name, _), words in zip(self._typed, self._spelt, strict=True) if name not in names)
        return [word for words in kept for word in words]

    def refuse_unsupported(self, takes_words: bool = False) -> None:
        for _, name, _ in _FLAG.findall(self._flags.refused):
            if name in self:
                raise InputError(f"--{name} is not supported by Pilotage's {self._call.command}")
        if self.words and not takes_words:
            raise InputError(f"Unrecognized option: {printable(self.words[0], 100)}")

    def describe_command(self) -> bool:
        """Prints the version or the flags, if that is what was asked for, and says whether it was."""
        if "version" in self:
            print(f"slurm {VERSION}", file=self._call.stdout)
        elif "help" in self or "usage" in self:
            print(f"Usage: {self._call.command} [OPTIONS]", file=self._call.stdout)
            for letter, name, equals in _FLAG.findall(self._flags.honoured):
                print(f"  {letter and f'-{letter},':3} --{name}{equals and '=VALUE'}", file=self._call.stdout)
        return "version" in self or "help" in self or "usage" in self
