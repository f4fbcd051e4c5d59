"""Paths as a command gives them: relative, with `..`, or with parts that cannot be worked out."""

import os

UNKNOWN = b"\0"


def joined(path: bytes, cwd: bytes) -> bytes:
    """A `..` stays, unless it leaves a folder whose name is unknown."""
    if path.startswith(UNKNOWN):
        return UNKNOWN
    path = path if path.startswith(b"/") else b"%s/%s" % (cwd, path)
    if not path.startswith(b"/"):
        return UNKNOWN
    parts: list[bytes] = []
    for part in path.split(b"/"):
        if part == b".." and parts and UNKNOWN in parts[-1]:
            parts.pop()
        elif part not in (b"", b"."):
            parts.append(part)
    return b"/" + b"/".join(parts)


def absolute(path: bytes, cwd: bytes) -> bytes | None:
    """None if part of it is unknown."""
    return None if UNKNOWN in (path := joined(path, cwd)) else path


def without_detours(path: bytes, start: bytes) -> bytes:
    """`r/../in` is `in`, even while the job has yet to make `r`. `start` is the job's folder.

    A `..` stays after a symbolic link, where it leads elsewhere. It also stays where it leaves `start`,
    so that the path moves with the project.
    """
    if b"/.." not in path:
        return path
    folder = b""
    for part in path.split(b"/")[1:]:
        stays = part != b".." or folder.endswith(b"/..") or is_within(start, folder) or os.path.islink(folder)
        folder = folder + b"/" + part if stays else folder.rpartition(b"/")[0]
    return folder or b"/"


def is_within(path: bytes, folder: bytes) -> bool:
    return (path + b"/").startswith(folder.rstrip(b"/") + b"/")
