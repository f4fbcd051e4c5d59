"""A pod's volumes, and a container's mounts of them."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from pilotage.core.model.pod import File, Mount, Volume
from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes.fields import Field, inner_path, named
from pilotage.inputs.formats.kubernetes.sources import Sources
from pilotage.inputs.options.values import unknown

_FILE_KINDS = ("configMap", "secret", "downwardAPI", "projected")
_HOST_TYPES = (
    "DirectoryOrCreate",
    "Directory",
    "FileOrCreate",
    "File",
    "Socket",
    "CharDevice",
    "BlockDevice",
)
_TOKEN_FOLDER = b"/var/run/secrets/kubernetes.io/serviceaccount"


class DeclaredVolumes(NamedTuple):
    """A pod's volumes, by name."""

    kept: dict[str, Volume]
    read_only: set[str]
    tokens: set[str]
    """The volumes of a service account, which are left out with their mounts."""


def read_volumes(spec: Field, sources: Sources) -> DeclaredVolumes:
    volumes = DeclaredVolumes({}, set(), set())
    for name, field in named(spec["volumes"].items()).items():
        kinds = [key for key in field.entries() if key != "name"] or ["emptyDir"]
        if len(kinds) > 1:
            raise field.error(f"must be of one kind, but is {printable(' and '.join(kinds), 200)}")
        if _is_token(field, spec):
            field.leave_out(f"the service account's volume {name}")
            volumes.tokens.add(name)
            continue
        volumes.kept[name] = _volume(name, kinds[0], field[kinds[0]], sources)
        if kinds[0] in _FILE_KINDS:
            volumes.read_only.add(name)
    return volumes


def _is_token(volume: Field, spec: Field) -> bool:
    places = {
        mount["mountPath"].absolute_path()
        for container in spec["initContainers"].items() + spec["containers"].items()
        for mount in container["volumeMounts"].items()
        if mount["name"].text() == volume["name"].text()
    }
    is_token = ["serviceAccountToken" in source for source in volume["projected"]["sources"].items()]
    if places == {_TOKEN_FOLDER} or volume["name"].text().startswith("kube-api-access"):
        return any(is_token) or "-token-" in volume["secret"]["secretName"].text()
    return bool(is_token) and all(is_token)


def _volume(name: str, kind: str, field: Field, sources: Sources) -> Volume:
    if kind == "emptyDir":
        field.check((), ("medium", "sizeLimit"))
        return Volume(name)
    if kind == "hostPath":
        field.check(("path", "type"))
        if not field["path"].required().text().startswith("/"):
            raise field["path"].error("must be absolute")
        return Volume(name, (), field["path"].absolute_path(), field["type"].choice(_HOST_TYPES))
    if kind not in _FILE_KINDS:
        raise field.error(
            f"cannot be honoured: a volume is one of emptyDir, hostPath, {', '.join(_FILE_KINDS)}"
        )
    files = {file.path: file for file in _files(kind, field, _mode(field["defaultMode"], 0o644), sources)}
    for path in files:
        if not path or any(
            os.path.join(*path.split(b"/")[:n]) in files for n in range(1, path.count(b"/") + 1)
        ):
            raise field.error(f"'{printable(path, 80)}' cannot be the path of one of its files")
    return Volume(name, tuple(files.values()))


def _files(kind: str, field: Field, mode: int, sources: Sources) -> Iterator[File]:
    if kind == "projected":
        field.check(("sources", "defaultMode"))
        for source in field["sources"].items():
            source.check(("configMap", "secret", "downwardAPI"), ("serviceAccountToken",))
            for inner in _FILE_KINDS:
                if inner in source:
                    yield from _files(inner, source[inner], mode, sources)
    elif kind == "downwardAPI":
        field.check(("items", "defaultMode"))
        for item in field["items"].items():
            item.check(("path", "mode", "fieldRef", "resourceFieldRef"))
            if item["resourceFieldRef"]:
                content = sources.resource_field(item["resourceFieldRef"], None)
            else:
                content = sources.pod_field(item["fieldRef"].required())
            yield File(item["path"].inner_path(), content, _mode(item["mode"], mode))
    else:
        yield from _data_files("Secret" if kind == "secret" else "ConfigMap", field, mode, sources)


def _data_files(kind: str, field: Field, mode: int, sources: Sources) -> Iterator[File]:
    name_key = "secretName" if "secretName" in field else "name"
    field.check((name_key, "items", "optional", "defaultMode"))
    if not field["items"]:
        for key, content in sources.whole(kind, field, name_key).items():
            yield File(inner_path(os.fsencode(key), field), content, mode)
    for item in field["items"].items():
        item.check(("key", "path", "mode"))
        if (value := sources.value(kind, field, item["key"], name_key)) is not None:
            yield File(item["path"].required().inner_path(), value, _mode(item["mode"], mode))


def _mode(field: Field, default: int) -> int:
    """Octal with a leading 0, as YAML has it, and otherwise decimal, as JSON has it."""
    text = field.text() or str(default)
    if octal := re.fullmatch(r"0o?([0-7]{1,3})", text):
        return int(octal[1], 8)
    if re.fullmatch(r"[0-9]{1,3}", text) and int(text) <= 0o777:
        return int(text)
    raise field.error("is not a file mode: write it like 0755")


def read_mounts(container: Field, volumes: DeclaredVolumes) -> tuple[Mount, ...]:
    mounts: dict[bytes, Mount] = {}
    for field in container["volumeMounts"].items():
        field.check(
            ("name", "mountPath", "readOnly", "subPath"),
            ("mountPropagation", "recursiveReadOnly"),
            {"subPathExpr": "write a subPath"},
        )
        name, place = field["name"].name(), field["mountPath"].absolute_path()
        if name in volumes.tokens:
            continue
        if name not in volumes.kept:
            raise field["name"].error(unknown("volume", name, volumes.kept))
        if place in mounts or place == b"/":
            raise field["mountPath"].error(f"something else is at {printable(place, 200)}")
        read_only = field["readOnly"].flag() or name in volumes.read_only
        mounts[place] = Mount(name, place, read_only, field["subPath"].inner_path())
    return tuple(mounts.values())
