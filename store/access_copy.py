"""A copy of `access.json` in the matcher's memory, for commands on its host while the folder hangs.

It is read through /proc, so only the matcher's user and root can read it.
"""

import os
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from pilotage.store.folder import Access, StateFolder, encode_json, read_json


def offer_access(folder: StateFolder, access: Access) -> BinaryIO:
    """It lasts until the result is closed, or the process ends."""
    # Python has no memfd_create where it was built for an old glibc, as conda's is.
    path = f"/dev/shm/{_name(folder)}{os.urandom(8).hex()}"
    file = open(path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    os.unlink(path)
    file.write(encode_json(access))
    return file


def find_access(folder: StateFolder) -> Access | None:
    name, user = f"/{_name(folder)}", os.geteuid()
    for process in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError):
            if os.stat(f"/proc/{process}").st_uid != user:
                continue
            for descriptor in Path(f"/proc/{process}/fd").iterdir():
                with suppress(OSError):
                    if name in os.readlink(descriptor) and descriptor.stat().st_uid == user:
                        return read_json(descriptor, Access)
    return None


def _name(folder: StateFolder) -> str:
    return f"pilotage-access-{blake2b(bytes(folder.path), digest_size=8).hexdigest()}-"
