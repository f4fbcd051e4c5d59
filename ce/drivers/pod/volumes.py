"""A pod's volumes, as folders in the job's private scratch space, and the binds that mount them."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from pilotage.ce.errors import LaunchError, describe_error
from pilotage.core.model.pod import Container, Mount, Pod, Volume
from pilotage.core.payload.binds import Bind
from pilotage.core.text import printable

_HOST_TYPES: dict[str, Callable[[int], bool]] = {
    "Directory": stat.S_ISDIR,
    "File": stat.S_ISREG,
    "Socket": stat.S_ISSOCK,
    "CharDevice": stat.S_ISCHR,
    "BlockDevice": stat.S_ISBLK,
}


class PodVolumes:
    """Makes a pod's volumes, and works out each container's binds."""

    def __init__(self, pod: Pod, folder: bytes, shared_memory: bytes | None) -> None:
        """`shared_memory` is a folder that the containers are to see as /dev/shm."""
        self._folder, self._shared_memory = os.path.realpath(folder), shared_memory
        self._roots = {volume.name: self._make(volume) for volume in pod.volumes}

    def binds(self, container: Container, shared: list[bytes], given: Sequence[bytes]) -> tuple[Bind, ...]:
        """Outer ones first. Asked for at each container's start, since earlier ones change the volumes.

        `given` are the job's own, as `--bind` has them.
        """
        places = {place: self._own_tmp(container, place) for place in (b"/tmp", b"/var/tmp")}
        if self._shared_memory and all(mount.path != b"/dev" for mount in container.mounts):
            places[b"/dev/shm"] = Bind(self._shared_memory, b"/dev/shm")
        places |= {path: Bind(path, path) for path in shared}
        places |= {mount.path: self._bind(mount) for mount in container.mounts}
        places |= {bind.place: bind for text in given for bind in map(Bind.parse, text.split(b","))}
        binds = [places[place] for place in sorted(places)]
        for at, bind in enumerate(binds):
            outer = [other for other in binds[:at] if _is_within(bind.place, other.place)]
            if outer and (
                outer[-1].source == self._shared_memory or _is_within(outer[-1].source, self._folder)
            ):
                _make_mount_point(bind, outer[-1])
        return tuple(binds)

    def _own_tmp(self, container: Container, place: bytes) -> Bind:
        source = b"%s/tmp/%s/%s" % (self._folder, container.name.encode(), place.replace(b"/", b"-"))
        os.makedirs(source, exist_ok=True)
        return Bind(source, place)

    def _make(self, volume: Volume) -> bytes:
        try:
            if volume.host_path is not None:
                return _host_path(volume, volume.host_path)
            root = b"%s/volumes/%s" % (self._folder, volume.name.encode())
            os.makedirs(root)
            for file in volume.files:
                path = _inside(root, file.path)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as stream:
                    stream.write(file.content)
                os.chmod(path, file.mode & 0o777 | stat.S_IRUSR)  # Its owner is the only user here.
        except OSError as error:
            raise LaunchError(f"volume {volume.name}: {describe_error(error)}") from None
        return root

    def _bind(self, mount: Mount) -> Bind:
        source = self._roots[mount.volume]
        if mount.sub_path:
            source = _inside(source, mount.sub_path)
            if not os.path.exists(source):
                os.makedirs(source)
        return Bind(source, mount.path, mount.read_only)


def _host_path(volume: Volume, path: bytes) -> bytes:
    if volume.host_type == "DirectoryOrCreate":
        os.makedirs(path, 0o755, exist_ok=True)
    elif volume.host_type == "FileOrCreate" and not os.path.exists(path):
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644))
    kind = volume.host_type.removesuffix("OrCreate")
    if not os.path.exists(path):
        raise LaunchError(f"volume {volume.name}: {printable(path, 200)} does not exist")
    if kind in _HOST_TYPES and not _HOST_TYPES[kind](os.stat(path).st_mode):
        raise LaunchError(f"volume {volume.name}: {printable(path, 200)} is not a {kind}")
    return os.path.realpath(path)


def _make_mount_point(bind: Bind, outer: Bind) -> None:
    """The runtime makes those in the image, but none inside another bind."""
    point = _inside(os.path.realpath(outer.source), os.path.relpath(bind.place, outer.place))
    if not os.path.exists(point):
        os.makedirs(point if os.path.isdir(bind.source) else os.path.dirname(point), exist_ok=True)
    if not os.path.exists(point):
        os.close(os.open(point, os.O_WRONLY | os.O_CREAT, 0o600))


def _inside(root: bytes, relative: bytes) -> bytes:
    """With links resolved: an earlier container may have left one that points at the node's files."""
    path = os.path.realpath(os.path.join(root, relative))
    if not _is_within(path, root):
        raise LaunchError(f"the path {printable(relative, 200)} leads out of its volume")
    return path


def _is_within(path: bytes, folder: bytes) -> bool:
    return PurePosixPath(os.fsdecode(path)).is_relative_to(os.fsdecode(folder))
