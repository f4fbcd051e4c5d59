"""The secret that a browser needs to see the dashboard."""

import os
import re
import secrets

from pilotage.core.errors import InputError
from pilotage.core.text import printable
from pilotage.store.folder import open_private


def dashboard_token(path: str | None) -> str:
    """A new token, or the one that is kept in the file. A new or empty file is given one."""
    new = secrets.token_urlsafe(24)
    if path is None:
        return new
    with open(path, "a+", errors="replace", opener=open_private) as file:
        if (mode := os.fstat(file.fileno()).st_mode) & 0o004:
            raise InputError(f"--token-file: everyone can read {printable(path)}: use chmod o-r")
        if mode & 0o022:
            raise InputError(f"--token-file: others can write to {printable(path)}: use chmod go-w")
        if not file.tell():
            file.write(new)
        file.seek(0)
        token = file.read(1000).strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{16,200}", token):
        raise InputError(f"--token-file: {printable(path)} must hold 16 to 200 letters, digits, - or _")
    return token
