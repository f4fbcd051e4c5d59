"""The names of this process's user and group."""

import grp
import os
import pwd
from contextlib import suppress
from functools import cache


@cache
def user_name() -> str:
    with suppress(KeyError):  # A container may have no entry for its user.
        return pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())


@cache
def group_name() -> str:
    with suppress(KeyError):
        return grp.getgrgid(os.getgid()).gr_name
    return str(os.getgid())
