"""Kubernetes files as their users have them: Pods, with their ConfigMaps and Secrets beside them."""

import os
from collections.abc import Iterator, Sequence

from pilotage.core.errors import InputError
from pilotage.core.model.spec import Stage, Work
from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes.fields import Field
from pilotage.inputs.formats.kubernetes.mpi_jobs import mpi_job_stage
from pilotage.inputs.formats.kubernetes.pods import pod_stage
from pilotage.inputs.formats.kubernetes.sources import KeyValues, read_data
from pilotage.inputs.options.job_options import JobOptions
from pilotage.inputs.options.values import absolute, as_bytes
from pilotage.inputs.text.reading import InputFile, source_name
from pilotage.inputs.text.yaml_text import YamlNode

_MEANINGLESS_KINDS = (
    *("Namespace", "ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding", "Service"),
    *("NetworkPolicy", "PriorityClass", "PodDisruptionBudget"),
)


def read_pods(documents: Sequence[YamlNode], path: InputFile, options: JobOptions) -> Work:
    """One job for each Pod. `options` are their defaults, but an image among them replaces theirs."""
    left_out: dict[str, None] = {}
    pods, data = _pods_and_data([*_flattened([Field(document, "", left_out) for document in documents])])
    if not pods:
        raise InputError(f"{source_name(path)} has no document of `kind: Pod`")
    folder = os.path.dirname(absolute(as_bytes(path), options.folder))
    stages: dict[str | None, Stage] = {}
    for document in pods:
        read = mpi_job_stage if document["kind"].text() == "MPIJob" else pod_stage
        stage = read(document, data, folder, options)
        if stages.setdefault(stage.label, stage) is not stage:
            raise document["metadata"].error(f"an earlier pod is also named '{stage.label}'")
    notice = f"{source_name(path)}: left out, as they have no meaning here: {', '.join(left_out)}"
    return Work(source_name(path), list(stages.values()), notices=(notice,) if left_out else ())


def _flattened(documents: list[Field]) -> Iterator[Field]:
    for document in documents:
        if document["kind"].required().text() in ("List", "PodList"):
            yield from _flattened(document["items"].items())
        else:
            yield document


def _pods_and_data(documents: list[Field]) -> tuple[list[Field], dict[tuple[str, str], KeyValues]]:
    pods = []
    data: dict[tuple[str, str], KeyValues] = {}
    for document in documents:
        kind = document["kind"].text()
        if kind in ("Pod", "MPIJob"):
            pods.append(document)
        elif kind in ("ConfigMap", "Secret"):
            name = document["metadata"]["name"].required()
            if (kind, name.text()) in data:
                raise name.error(f"an earlier {kind} has the same name")
            data[kind, name.text()] = read_data(document)
        elif kind in _MEANINGLESS_KINDS:
            document.leave_out(f"the {kind}")
        else:
            problem = (
                f"'{printable(kind, 80)}' cannot be run: a document is a Pod, "
                "an MPIJob, a ConfigMap or a Secret"
            )
            hint = ". Make its `spec.template` a Pod" if kind in ("Job", "Deployment", "StatefulSet") else ""
            raise document["kind"].error(problem + hint)
    return pods, data
