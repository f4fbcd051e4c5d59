"""One container of a pod."""

import os
import re
from collections.abc import Iterator
from typing import Literal

from pilotage.core.model.pod import Container, Variable
from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes.fields import Field
from pilotage.inputs.formats.kubernetes.sources import Sources
from pilotage.inputs.formats.kubernetes.volumes import DeclaredVolumes, read_mounts
from pilotage.inputs.options.values import absolute

_HONOURED = (
    *("name", "image", "command", "args", "env", "envFrom", "workingDir", "resources", "volumeMounts"),
    *("restartPolicy", "securityContext"),
)
_MEANINGLESS = (
    *("imagePullPolicy", "ports", "livenessProbe", "readinessProbe", "startupProbe", "resizePolicy"),
    *("terminationMessagePath", "terminationMessagePolicy", "stdin", "stdinOnce", "tty"),
)
_REFUSED = {
    "lifecycle": "hooks are not run; put their commands in the container's own",
    "volumeDevices": "mount the device as a hostPath volume",
    "restartPolicyRules": "containers are not restarted; use --retries",
}
_AS_THE_USER = (
    *("runAsUser", "runAsGroup", "runAsNonRoot", "allowPrivilegeEscalation", "seccompProfile", "procMount"),
    *("seLinuxOptions", "appArmorProfile", "windowsOptions"),
)
_FROM_THE_NODE: dict[str, Literal["node", "address"]] = {
    "spec.nodeName": "node",
    **dict.fromkeys(("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs"), "address"),
}


def is_sidecar(field: Field) -> bool:
    return field["restartPolicy"].choice(("Always", "OnFailure", "Never")) == "Always"


def read_container(
    field: Field, image: bytes, is_init: bool, volumes: DeclaredVolumes, sources: Sources
) -> Container:
    sidecar = is_sidecar(field) and is_init
    gates = {"startupProbe": "later containers start as soon as a sidecar has; let them wait for it"}
    field.check(_HONOURED, _MEANINGLESS, _REFUSED | gates if sidecar else _REFUSED)
    if field["restartPolicy"].text() not in ("", "Never") and not sidecar:
        field.leave_out("restartPolicy")
    return Container(
        name=field["name"].name(),
        image=image,
        command=_words(field["command"]),
        args=_words(field["args"]),
        env=(*_bulk_variables(field, sources), *_variables(field, sources)),
        working_dir=field["workingDir"].absolute_path() if field["workingDir"].text() else b"",
        mounts=read_mounts(field, volumes),
        read_only_root=_read_security(field["securityContext"]),
        sidecar=sidecar,
    )


def read_image(field: Field, folder: bytes) -> bytes:
    """A registry's name as in Kubernetes, or else what `--image` takes, with a path from `folder`."""
    image = field.required().word().strip()
    if re.match(rb"[a-z][a-z0-9+.-]*://", image):
        return image
    if image.startswith((b"/", b"./", b"../", b"~")) or image.endswith(b".sif"):
        return absolute(image, folder)
    if not re.fullmatch(rb"\w[\w.:/@-]*", image):
        raise field.error(f"'{printable(image, 80)}' is not the name of an image")
    # Apptainer refuses a tag beside a digest, and the digest alone decides.
    return b"docker://" + re.sub(rb":[\w.-]+(?=@)", b"", image)


def _words(field: Field) -> tuple[bytes, ...]:
    # A bare `null` or `~` in a command is far more likely a word than nothing.
    return tuple(item.word() or os.fsencode(item.node.text(item.path)) for item in field.items())


def _read_security(context: Field) -> bool:
    """Whether the root file system is read-only."""
    context.check(("readOnlyRootFilesystem", "privileged", "capabilities"), _AS_THE_USER)
    context["capabilities"].check((), ("drop",), {"add": "a container has only its user's rights"})
    if context["privileged"].flag():
        raise context["privileged"].error("cannot be honoured: a container has only its user's rights")
    return context["readOnlyRootFilesystem"].flag()


def _bulk_variables(container: Field, sources: Sources) -> Iterator[Variable]:
    for field in container["envFrom"].items():
        field.check(("prefix", "configMapRef", "secretRef"))
        kind, reference = ("Secret", "secretRef") if "secretRef" in field else ("ConfigMap", "configMapRef")
        field[reference].check(("name", "optional"))
        for key, value in sources.whole(kind, field[reference]).items():
            yield _data(_variable_name(field["prefix"].word() + os.fsencode(key), field), value, field)


def _variables(container: Field, sources: Sources) -> Iterator[Variable]:
    for field in container["env"].items():
        field.check(("name", "value", "valueFrom"))
        name, source = _variable_name(field["name"].required().word(), field["name"]), field["valueFrom"]
        source.check(("configMapKeyRef", "secretKeyRef", "fieldRef", "resourceFieldRef"))
        if not source:
            yield Variable(name, field["value"].word())
        elif field["value"].text() or len(source.entries()) > 1:
            raise field.error("must have one value or one source of it")
        elif from_node := _FROM_THE_NODE.get(source["fieldRef"]["fieldPath"].text()):
            yield Variable(name, source=from_node)
        elif (value := _look_up(source, container, sources)) is not None:
            yield _data(name, value, field)


def _look_up(source: Field, container: Field, sources: Sources) -> bytes | None:
    ((key, reference),) = source.entries().items()
    if key == "fieldRef":
        return sources.pod_field(reference)
    if key == "resourceFieldRef":
        return sources.resource_field(reference, container)
    reference.check(("name", "key", "optional"))
    return sources.value("Secret" if key == "secretKeyRef" else "ConfigMap", reference, reference["key"])


def _variable_name(name: bytes, field: Field) -> bytes:
    if not re.fullmatch(rb"[^=\0]+", name):
        raise field.error(
            f"'{printable(name.partition(b'=')[0], 80)}' must be a variable's name, with no '='"
        )
    return name


def _data(name: bytes, value: bytes, field: Field) -> Variable:
    if 0 in value:
        raise field.error(f"the value of {printable(name, 80)} has a NUL byte: mount it as a file instead")
    return Variable(name, value, "data")
