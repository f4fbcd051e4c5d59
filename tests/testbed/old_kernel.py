"""Runs a command as on Linux 4.18 (RHEL 8): each later system call, such as pidfd_open, answers ENOSYS.

python3 tests/testbed/old_kernel.py bin/test tests/ce
"""

import ctypes
import errno
import os
import struct
import sys

# From Linux 5.1 on, new calls have the same numbers on every processor, beginning with pidfd_send_signal.
_FIRST_NEW_CALL = 424
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LOAD_WORD, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x35, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000


def _prctl(*arguments):
    if ctypes.CDLL(None, use_errno=True).prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0)[:5])):
        raise OSError(ctypes.get_errno(), "prctl failed")


def hide_new_system_calls():
    """From this thread and all that it starts, for good."""
    instructions = [
        (_LOAD_WORD, 0, 0, 0),
        (_JUMP_IF_AT_LEAST, 0, 1, _FIRST_NEW_CALL),
        (_RETURN, 0, 0, _FAIL_WITH | errno.ENOSYS),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    if os.geteuid() != 0:
        _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


if __name__ == "__main__":
    hide_new_system_calls()
    os.execvp(sys.argv[1], sys.argv[1:])
