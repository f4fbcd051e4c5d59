"""One Pod document as one job."""

import re
from collections.abc import Callable

from msgspec import structs

from pilotage.core.model.pod import Pod
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.spec import Stage
from pilotage.core.text import printable
from pilotage.inputs.formats.kubernetes.annotations import with_annotations
from pilotage.inputs.formats.kubernetes.containers import is_sidecar, read_container, read_image
from pilotage.inputs.formats.kubernetes.fields import Field, named
from pilotage.inputs.formats.kubernetes.quantities import Amounts, amounts, limits, requests
from pilotage.inputs.formats.kubernetes.sources import KeyValues, Sources
from pilotage.inputs.formats.kubernetes.volumes import read_volumes
from pilotage.inputs.options.job_options import JobOptions

_HONOURED = (
    *("containers", "initContainers", "volumes", "resources", "overhead", "restartPolicy"),
    *("activeDeadlineSeconds", "terminationGracePeriodSeconds"),
)
_MEANINGLESS = (
    *("affinity", "automountServiceAccountToken", "dnsConfig", "dnsPolicy", "enableServiceLinks", "hostIPC"),
    *("hostNetwork", "hostPID", "hostUsers", "hostname", "hostnameOverride", "imagePullSecrets", "nodeName"),
    *("nodeSelector", "os", "preemptionPolicy", "priority", "priorityClassName", "readinessGates"),
    *("runtimeClassName", "schedulerName", "schedulingGates", "securityContext", "serviceAccount"),
    *("serviceAccountName", "setHostnameAsFQDN", "shareProcessNamespace", "subdomain", "tolerations"),
    "topologySpreadConstraints",
)
_REFUSED = {
    "hostAliases": "containers use the node's own names",
    "resourceClaims": "there are no resource claims here",
    "ephemeralContainers": "list it under containers",
}
_GPUS = ("nvidia.com/gpu", "amd.com/gpu")


def pod_stage(
    document: Field, data: dict[tuple[str, str], KeyValues], folder: bytes, options: JobOptions
) -> Stage:
    document.check(("apiVersion", "kind", "metadata", "spec"), ("status",))
    spec = document["spec"].required()
    spec.check(_HONOURED, _MEANINGLESS, _REFUSED)
    if spec["restartPolicy"].choice(("Always", "OnFailure", "Never")) not in ("", "Never"):
        spec.leave_out("restartPolicy (a pod runs once; --retries repeats one that fails)")
    pod = _pod(spec, Sources(data, document, pod_name(document["metadata"])), folder, options)
    options = _with_needs(with_annotations(options, document["metadata"]), spec)
    pod = structs.replace(pod, mem_limit=_memory_limit(spec, options))
    program = structs.replace(options.program(), pod=pod, image=None)
    template = options.template(program)
    template = structs.replace(template, name=template.name or (pod.name.encode(),))
    return Stage(template, dependencies=options.dependencies, label=pod.name)


def pod_name(metadata: Field) -> str:
    field = metadata["name"] or metadata["generateName"] or metadata["name"].required()
    if not re.fullmatch(r"[a-z0-9][-.a-z0-9]{0,252}", name := field.text()):
        raise field.error(f"'{printable(name, 80)}' is not a name: use a-z, 0-9, '-' and '.'")
    return name.rstrip("-")


def _pod(spec: Field, sources: Sources, folder: bytes, options: JobOptions) -> Pod:
    init, main = spec["initContainers"].items(), spec["containers"].required().items()
    named(init + main)
    volumes = read_volumes(spec, sources)
    containers = [
        read_container(
            field, options.image or read_image(field["image"], folder), at < len(init), volumes, sources
        )
        for at, field in enumerate(init + main)
    ]
    grace = spec["terminationGracePeriodSeconds"]
    return Pod(
        name=sources.name,
        containers=tuple(containers[len(init) :]),
        init_containers=tuple(containers[: len(init)]),
        volumes=tuple(volumes.kept.values()),
        grace=float(grace.integer(least=0)) if grace else None,
    )


def _most_at_once(spec: Field, amounts_of: Callable[[Field], Amounts]) -> Amounts:
    """Init containers run one after another, but a sidecar among them stays until the pod ends."""
    main = list(map(amounts_of, spec["containers"].items()))
    sidecars, peak = Amounts(), Amounts()
    for container in spec["initContainers"].items():
        peak |= sidecars + amounts_of(container)
        if is_sidecar(container):
            sidecars += amounts_of(container)
    return peak | sum(main, sidecars)


def _request(spec: Field) -> Amounts:
    total, stated = _most_at_once(spec, requests), amounts(spec["resources"]["requests"])
    return Amounts({**requests(spec), **total, **stated}) + amounts(spec["overhead"])


def _with_needs(options: JobOptions, spec: Field) -> JobOptions:
    """What the file says replaces the options, which are the defaults."""
    request = _request(spec)
    counted = dict(options.resource)
    for name in request.keys() - {"cpu", "memory", *_GPUS}:
        if "/" in name:
            counted[name] = _in_wholes(request[name])
        else:
            spec.leave_out(name)
    deadline = spec["activeDeadlineSeconds"]
    return structs.replace(
        options,
        cpus=request["cpu"] or options.cpus,
        mem=_in_wholes(request["memory"]) or options.mem,
        max_mem=0 if request["memory"] else options.max_mem,
        gpus=_in_wholes(sum(request[name] for name in _GPUS)) * WHOLE or options.gpus,
        resource=tuple(sorted(counted.items())),
        time=float(deadline.integer(least=1)) if deadline else options.time,
        max_time=None if deadline else options.max_time,
    )


def _memory_limit(spec: Field, options: JobOptions) -> int:
    """A pod has one only if it states one, or each of its containers does."""
    if not _request(spec)["memory"]:
        return options.max_mem or options.mem
    if stated := limits(spec)["memory"]:
        return _in_wholes(stated)
    if all(limits(each)["memory"] for each in spec["containers"].items() + spec["initContainers"].items()):
        return _in_wholes(_most_at_once(spec, limits)["memory"])
    return 0


def _in_wholes(thousandths: int) -> int:
    return -(-thousandths // 1000)
