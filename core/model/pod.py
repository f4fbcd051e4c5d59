"""Several containers that run as one job.

Variables and files may hold secrets, so no `repr` here shows their values.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

NAME_PATTERN = r"\A[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?\Z"
Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
"""Of a container or a volume. It becomes the name of a folder."""


class Variable(Struct, frozen=True, omit_defaults=True):
    name: bytes
    value: bytes = b""
    source: Literal["text", "data", "node", "address"] = "text"
    """In text, `$(NAME)` is an earlier variable. Data is taken as it is. The others are the node's."""

    def __repr__(self) -> str:
        return f"Variable({self.name!r})"


class File(Struct, frozen=True, omit_defaults=True):
    path: bytes
    content: bytes
    mode: int = 0o644

    def __repr__(self) -> str:
        return f"File({self.path!r})"


class Volume(Struct, frozen=True, omit_defaults=True):
    """A path on the node, or else a folder of the pod's own that starts with `files` in it."""

    name: Name
    files: tuple[File, ...] = ()
    host_path: bytes | None = None
    host_type: str = ""
    """Kubernetes' `hostPath.type`."""


class Mount(Struct, frozen=True, omit_defaults=True):
    volume: Name
    path: bytes
    read_only: bool = False
    sub_path: bytes = b""


class Container(Struct, frozen=True, omit_defaults=True):
    name: Name
    image: bytes
    """An absolute path or a remote reference."""
    command: tuple[bytes, ...] = ()
    """Empty for the image's entry point."""
    args: tuple[bytes, ...] = ()
    env: tuple[Variable, ...] = ()
    working_dir: bytes = b"/"
    mounts: tuple[Mount, ...] = ()
    read_only_root: bool = False
    sidecar: bool = False
    """An init container that runs on beside the later ones."""


class Pod(Struct, frozen=True, omit_defaults=True):
    name: str
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    grace: float | None = None
    """From SIGTERM to SIGKILL. None is the pilot's."""
    mem_limit: int = 0
    """Bytes, or 0 for none. What the job reserves is only the pod's request."""

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.init_containers + self.containers

    def container_names(self) -> list[str]:
        return [container.name for container in self.all_containers]
