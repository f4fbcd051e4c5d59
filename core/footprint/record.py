"""What is kept of a footprint. The matcher stores it unread; changing a field changes the store's format."""

from enum import IntEnum

from msgspec import Struct

NO_STAMP = 0
"""Matches no file's, so that the content is compared."""
FOLDER = -1
"""A folder's size."""
NOT_EMPTY = b"+"
"""The digest of a folder that the job wrote to and left files in, or that has too many to be listed."""


class Use(IntEnum):
    """What a job did with a file."""

    READ = 0  # The job left it as it found it.
    MADE = 1  # It was not there before, or the command says that it is written.
    CHANGED = 2  # It changed while the job ran, and the command only names it.
    APPENDED = 3
    CONSUMED = 4  # It was an input, and the job took it away, as gzip does.
    REMOVED = 5
    DECLARED = 6  # As READ, and given with --input.
    FILLED = 7  # A folder that held files already, and whose content changed while the job ran.
    FED = 8  # As READ, and named only after `<`.


INPUTS = frozenset({Use.READ, Use.DECLARED, Use.FED})
OUTPUTS = frozenset({Use.MADE, Use.CHANGED, Use.APPENDED})
REMOVALS = frozenset({Use.CONSUMED, Use.REMOVED})


class Seen(Struct, frozen=True, array_like=True, gc=False):
    """A file as the job left it. One that is DECLARED or FED, as the job found it."""

    path: bytes
    """Absolute."""
    use: Use
    size: int = 0
    stamp: int = NO_STAMP
    """For a file that is CONSUMED, its last modification in seconds, which restoring it may keep."""
    digest: bytes = b""
    """Empty if the content is unknown."""


class Pattern(Struct, frozen=True, array_like=True, gc=False):
    """A glob over inputs, by which one that is added later is noticed."""

    glob: bytes
    unlisted_up_to: float = 0.0
    """If its matches were too many to be listed among the files, when they were looked at."""


class Files(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The part that is one job's own."""

    seen: tuple[Seen, ...] = ()
    patterns: tuple[Pattern, ...] = ()
    accepted_at: float = 0.0
    """When `--keep-done` last vouched for the result."""
    absent: tuple[bytes, ...] = ()
    """Declared paths or patterns: inputs that were never there, and outputs that were not made."""
    disturbed: tuple[bytes, ...] = ()
    """Inputs that are DECLARED or FED and changed while the job ran, perhaps by its own hand."""


class CodeRecord(Struct, frozen=True, omit_defaults=True):
    """The part that the jobs of a sweep share, and that is stored once for them."""

    files: tuple[Seen, ...] = ()
    """The user's programs, scripts and modules."""
    system: tuple[Seen, ...] = ()
    """Programs that come with the machine. Only their size is kept."""
    on_path: dict[bytes, bytes] = {}
    """Where the inherited PATH led, by command name."""
    variables: dict[bytes, bytes] = {}
    """The digest of each value, since it may be a secret."""
    host: str = ""
    images: dict[bytes, bytes] = {}
    """The digest that each tag had."""
