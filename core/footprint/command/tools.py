"""What well-known commands do with their words. The agent imports this module, so it stays small."""

import re
from collections.abc import Sequence

WITHOUT_FILES = frozenset(
    b""": [ [[ basename case cd dirname echo exit expr false hostname kill module printenv printf pwd read
    return seq set shift sleep test trap true ulimit umask uname unset wait""".split()
)
"""Their words name nothing that they read or write."""
REMOVERS = frozenset(b"rm rmdir unlink".split())
PREDICTABLE = (
    WITHOUT_FILES
    | REMOVERS
    | frozenset(
        b"""cat chmod cmp cut date diff for grep head ls md5sum mkdir paste sed sha256sum sort stat tac tail
        tee touch tr uniq wc""".split()
    )
)
"""They write no file but those that their words name."""
COPIERS = frozenset(b"bzip2 cp gzip ln mv rsync scp tar xz zip zstd".split())
BUILDERS = frozenset(
    b"c++ cargo cc clang cmake g++ gcc gfortran go make mpicc mpicxx ninja nvcc rustc".split()
)
WRAPPERS = frozenset(
    b"command env exec mpiexec mpirun nice nohup numactl srun stdbuf taskset time timeout xargs".split()
)
"""They run the command that follows their options."""
SHELLS = frozenset(b". bash dash ksh sh source zsh".split())
INTERPRETER = re.compile(rb"(?:ba|da|k|z)?sh|(?:python|pypy)[\d.]*|Rscript|julia|node|perl|ruby")

_TOOL = rb"(?:/usr/bin/|/bin/)?(?:%s)" % b"|".join(
    name for name in WITHOUT_FILES - {b"printenv"} if name.isalpha()
)
_is_tool = re.compile(_TOOL).fullmatch
_is_plain_line = re.compile(_TOOL + rb"(?: [^\n;&|<>()$`]*)?").fullmatch


def names_nothing(command: bytes | Sequence[bytes]) -> bool:
    """A quick test, which spares a job like `sleep 1` the cost of a footprint."""
    return bool(_is_plain_line(command) if isinstance(command, bytes) else command and _is_tool(command[0]))
