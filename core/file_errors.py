"""Which errors of a file system are worth waiting for."""

import errno

# What NFS and Lustre give while a server restarts, or after it has evicted this client.
_PASSING = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.ESHUTDOWN, errno.EREMOTEIO)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def is_passing(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _PASSING


def is_out_of_room(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in _NO_ROOM
