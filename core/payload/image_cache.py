"""The names in the cache of remote images. A tag can move, so an image goes by its digest if possible."""

import os
import re
from contextlib import suppress
from hashlib import sha256

REMOTE = re.compile(rb"[a-z][a-z0-9+.-]*://")
DIGEST = re.compile(rb"sha256:[0-9a-f]{64}")


def default_cache() -> bytes:
    base = os.environb.get(b"XDG_CACHE_HOME") or os.path.expanduser(b"~/.cache")
    return os.path.join(base, b"pilotage/images")


def pinned(image: bytes, digest: bytes) -> bytes:
    return b"%s@%s" % (re.sub(rb":[\w.-]+\Z", b"", image), digest)


def cached_path(cache: bytes, image: bytes) -> bytes:
    """The name is readable, and differs for each reference and each kind of processor."""
    label = re.sub(rb"[^\w.-]", b"_", image.rpartition(b"/")[2])[:60]
    digest = sha256(image + os.uname().machine.encode()).hexdigest()[:24]
    return os.path.join(cache, b"%s-%s.sif" % (label, digest.encode()))


def note_newest(cache: bytes, image: bytes, digest: bytes) -> None:
    """Records the tag's digest, for a node that cannot ask the registry."""
    note = cached_path(cache, image) + b".newest"
    os.symlink(digest, draft := b"%s.%s" % (note, os.urandom(8).hex().encode()))
    os.rename(draft, note)


def newest_digest(image: bytes, *caches: bytes | None) -> bytes | None:
    """The digest that the tag had when it was last fetched, from the first of `caches` that has it."""
    for cache in filter(None, caches):
        with suppress(OSError):
            digest = os.readlink(cached_path(cache, image) + b".newest")
            if DIGEST.fullmatch(digest) and os.path.exists(cached_path(cache, pinned(image, digest))):
                return digest
    return None
