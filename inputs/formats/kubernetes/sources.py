"""Where variables and files get their values: ConfigMaps, Secrets and the pod's own description."""

import base64
import math
import re
from dataclasses import dataclass
from uuid import NAMESPACE_URL, uuid5

from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes import quantities
from pilotage.inputs.formats.kubernetes.fields import Field

KeyValues = dict[str, bytes]


def read_data(document: Field) -> KeyValues:
    """A ConfigMap's or a Secret's values."""
    is_secret = document["kind"].text() == "Secret"
    encoded, plain = ("data", "stringData") if is_secret else ("binaryData", "data")
    document.check(("apiVersion", "kind", "metadata", "type", "immutable", encoded, plain))
    data = {key: _decoded(field) for key, field in document[encoded].entries().items()}
    return data | {key: field.content() for key, field in document[plain].entries().items()}


def _decoded(field: Field) -> bytes:
    try:
        return base64.b64decode(b"".join(field.content().split()), validate=True)
    except ValueError:
        raise field.error("is not valid base64") from None


@dataclass(frozen=True, repr=False)  # Its data holds secrets.
class Sources:
    """What one pod's variables and files can refer to."""

    data: dict[tuple[str, str], KeyValues]
    """By kind and name."""
    document: Field
    name: str

    def whole(self, kind: str, reference: Field, name_key: str = "name") -> KeyValues:
        name = reference[name_key].required().text()
        if (kind, name) not in self.data and not reference["optional"].flag():
            raise reference.error(f"the file has no {kind} '{printable(name, 80)}': add it after a line ---")
        return self.data.get((kind, name), {})

    def value(self, kind: str, reference: Field, key: Field, name_key: str = "name") -> bytes | None:
        """None if it is missing and optional."""
        value = self.whole(kind, reference, name_key).get(key.required().text())
        if value is None and not reference["optional"].flag():
            raise key.error(f"the {kind} has no key '{printable(key.text(), 80)}'")
        return value

    def pod_field(self, reference: Field) -> bytes:
        reference.check(("fieldPath", "apiVersion"))
        path, metadata = reference["fieldPath"].required().text(), self.document["metadata"]
        if subscript := re.fullmatch(r"metadata\.(labels|annotations)\['(.*)'\]", path):
            return metadata[subscript[1]][subscript[2]].content()
        match path:
            case "metadata.name":
                return self.name.encode()
            case "metadata.namespace":
                return metadata["namespace"].content() or b"default"
            case "metadata.uid":
                return metadata["uid"].content() or str(uuid5(NAMESPACE_URL, self.name)).encode()
            case "spec.serviceAccountName":
                return self.document["spec"]["serviceAccountName"].content() or b"default"
            case "metadata.labels" | "metadata.annotations":
                entries = sorted(metadata[path.removeprefix("metadata.")].entries().items())
                return b"\n".join(b'%s="%s"' % (key.encode(), _escaped(field)) for key, field in entries)
        raise reference["fieldPath"].error(f"cannot be honoured: '{printable(path, 80)}' is not known here")

    def resource_field(self, reference: Field, container: Field | None) -> bytes:
        reference.check(("resource", "divisor", "containerName"))
        spec = self.document["spec"]
        for other in spec["initContainers"].items() + spec["containers"].items():
            if other["name"].text() == reference["containerName"].text():
                container = other
        if container is None:
            raise reference["containerName"].error("must name one of the pod's containers")
        bound, _, resource = reference["resource"].required().text().partition(".")
        amount = quantities.requests(container)[resource]
        if bound == "limits":  # With no limit, Kubernetes gives the node's size, which the pod may not use.
            amount = quantities.limits(container)[resource] or amount
        if bound not in ("limits", "requests") or (bound == "limits" and not amount and resource != "cpu"):
            raise reference["resource"].error("cannot be honoured: the container sets no such amount")
        divisor = quantities.thousandths(reference["divisor"]) if reference["divisor"] else 0
        return b"%d" % math.ceil((amount or 1000 * (bound == "limits")) / (divisor or 1000))


def _escaped(field: Field) -> bytes:
    return field.content().replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
