"""When a starting matcher may take the folder from the one that has a claim on it."""

import socket
import time
from urllib.parse import urlsplit

from pilotage.backends import allocation_is_over
from pilotage.core.errors import FolderOwnedError
from pilotage.core.protocol.listener import own_addresses
from pilotage.store.folder import StateFolder
from pilotage.store.ownership import (
    BEAT_SECONDS,
    Claim,
    FolderOwner,
    Ownership,
    evict,
    last_beat,
    read_claim,
    read_owner,
)

_WATCH_SECONDS = 3 * BEAT_SECONDS
_ADVICE = {
    "service": "; use that one, or `pilotage matcher stop` first",
    "run": ", which ends with the `pilotage run` that started it; wait for that, or use another --dir",
}


def acquire(
    folder: StateFolder, ownership: Ownership, own: FolderOwner, patience: float, take_over: bool
) -> None:
    """Claims the folder or raises. It waits for up to `patience` if the owner serves only one command."""
    deadline = time.monotonic() + patience
    while True:
        claim = read_claim(folder)
        if claim is not None and claim.name == ownership.name:
            return  # An earlier try succeeded, but reported an I/O error.
        if claim is not None:
            refusal = _refusal(folder, claim, own, take_over)
            if (now := read_claim(folder)) is None or now.name != claim.name:
                continue
            if refusal is None:
                evict(folder, claim)
            else:
                is_brief = claim.owner is not None and claim.owner.purpose == "moment"
                # A command can use another command's matcher, if that is on its host.
                if not is_brief or (claim.alive and own.purpose == "moment") or time.monotonic() > deadline:
                    raise FolderOwnedError(refusal)
                time.sleep(0.01)
                continue
        if ownership.try_to_claim():
            return
        if time.monotonic() > deadline + _WATCH_SECONDS:
            raise FolderOwnedError(f"cannot claim {folder}: see what is in {folder.lock.name} there")
        time.sleep(0.01)


def _refusal(folder: StateFolder, claim: Claim, own: FolderOwner, take_over: bool) -> str | None:
    """None if the claim may be evicted."""
    owner = claim.owner
    if owner is None or claim.alive is False:
        return None
    is_running = f"{folder} already belongs to {owner}{_ADVICE.get(owner.purpose, '')}"
    if claim.alive:
        return None if take_over and not _beats(folder, claim) else is_running
    if take_over and owner.purpose != "moment":
        return None
    if _beats(folder, claim):
        return is_running
    if (
        take_over
        or owner.process.predates_boot()
        or _allocation_is_over(owner, own)
        or _is_refused(folder, owner)
    ):
        return None
    return (
        f"{folder} belongs to {owner}, which gives no sign of life but may only be suspended or cut off. "
        "To replace it, pass --take-over"
    )


def _beats(folder: StateFolder, claim: Claim) -> bool:
    first, deadline = last_beat(folder, claim), time.monotonic() + _WATCH_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.05)
        if last_beat(folder, claim) != first:
            return True
    return False


def _allocation_is_over(owner: FolderOwner, own: FolderOwner) -> bool:
    """A requeued allocation keeps its ID, but nothing of its earlier run."""
    if owner.allocation is None:
        return False
    if owner.allocation == own.allocation and owner.restarts < own.restarts:
        return True
    return allocation_is_over(owner.allocation, owner.restarts)


def _is_refused(folder: StateFolder, owner: FolderOwner) -> bool:
    """Whether its host says that nothing listens on its port. For a suspended process, the kernel accepts."""
    access = folder.read_access()
    if access is None or read_owner(folder) != owner:  # The addresses may be an earlier matcher's.
        return False
    refused, here = False, {*own_addresses(), "::1"}
    for address in map(urlsplit, access.addresses):
        if address.hostname is None or address.hostname in here or address.hostname.startswith("127."):
            continue
        try:
            socket.create_connection((address.hostname, address.port or 0), BEAT_SECONDS).close()
        except OSError as error:
            refused |= isinstance(error, ConnectionRefusedError)
        else:
            return False
    return refused
