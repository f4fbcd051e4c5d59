"""Why jobs are out of date, and how that is put to the user."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from enum import Enum, auto

from pilotage.core.model.ids import IdSet
from pilotage.core.text import printable
from pilotage.core.units import plural

_NAMES_SHOWN = 3


class CauseKind(Enum):
    """A reason for which a Done job can be out of date."""

    COMMAND = auto()
    FORM = auto()
    CODE = auto()
    INPUT = auto()
    NEW_INPUT = auto()
    IMAGE = auto()
    VARIABLE = auto()
    GONE = auto()
    EMPTIED = auto()
    THINNED = auto()
    OVERWRITTEN = auto()
    INDEX = auto()
    OPTION = auto()
    PREDECESSOR = auto()


_WORDING = {  # The other kinds read "{names} changed".
    CauseKind.CODE: "{programs} changed",
    CauseKind.INPUT: "{paths} changed",
    CauseKind.NEW_INPUT: "{paths} {are} new",
    CauseKind.GONE: "{paths} {are} gone",
    CauseKind.EMPTIED: "{paths} {are} empty",
    CauseKind.OVERWRITTEN: "other jobs have overwritten {paths}",
    CauseKind.INDEX: "the index changed",
    CauseKind.PREDECESSOR: "after a new run of {names}",
}


class Causes:
    """Jobs, by what has happened to them. One job may have several causes."""

    def __init__(self) -> None:
        self._jobs: dict[CauseKind, list[tuple[int, int]]] = defaultdict(list)
        self.names: dict[CauseKind, set[bytes]] = defaultdict(set)

    def add(self, kind: CauseKind, name: bytes, jobs: int | IdSet) -> None:
        if jobs:
            self._jobs[kind] += [(jobs, jobs + 1)] if isinstance(jobs, int) else jobs.spans()
            self.names[kind].add(name)

    def update(self, other: "Causes", among: IdSet | None = None) -> None:
        for kind in list(other._jobs):
            jobs = other.ids(kind) if among is None else other.ids(kind) & among
            if jobs:
                self._jobs[kind] += jobs.spans()
                self.names[kind] |= other.names[kind]

    def ids(self, *kinds: CauseKind) -> IdSet:
        return IdSet(span for kind in kinds or self._jobs for span in self._jobs.get(kind, ()))

    def under(self, heading: str) -> Iterator[str]:
        """A line for each kind of cause. Nothing if there is none."""
        if self._jobs:
            yield heading
        for kind in filter(self._jobs.__contains__, CauseKind):
            names = self.names[kind]
            # A script is also a word of its command, and should be named once.
            if kind is CauseKind.INPUT and names <= self.names[CauseKind.CODE]:
                continue
            cause = _WORDING.get(kind, "{names} changed").format(
                names=listed(names),
                paths=listed_paths(names),
                programs=listed_paths(names, is_code=True),
                are="is" if len(names) == 1 else "are",
            )
            yield f"  {plural(len(self.ids(kind)), 'job')}: {cause}"


def listed(names: Collection[bytes], most: int = _NAMES_SHOWN) -> str:
    return _in_words([printable(name, 200) for name in sorted(names)[:most]], len(names))


def listed_paths(paths: Collection[bytes], *, is_code: bool = False) -> str:
    """From the working folder, as they would be typed."""
    here, shown = os.path.join(os.getcwdb(), b""), []
    for path in sorted(paths)[:_NAMES_SHOWN]:
        short = path.removeprefix(here)
        shown.append(printable(b"./" + short if is_code and b"/" not in short else short, 200))
    return _in_words(shown, len(paths))


def _in_words(shown: list[str], total: int) -> str:
    *others, last = shown + [f"{total - len(shown):,} more"] * (total > len(shown))
    return f"{', '.join(others)} and {last}" if others else last
