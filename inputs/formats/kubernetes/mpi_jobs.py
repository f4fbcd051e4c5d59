"""Kubeflow's MPIJob as a gang: idle workers, and a launcher whose mpirun reaches them by `pilotage exec`."""

import re

from msgspec import structs

from pilotage.core.model.pod import Container, File, Mount, Pod, Variable, Volume
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.spec import MAX_GANG_MEMBERS, Program, Role, Stage, Template
from pilotage.core.payload import remote_shell
from pilotage.inputs.formats.kubernetes.annotations import with_annotations
from pilotage.inputs.formats.kubernetes.fields import Field
from pilotage.inputs.formats.kubernetes.pods import pod_name, pod_stage
from pilotage.inputs.formats.kubernetes.sources import KeyValues
from pilotage.inputs.options.job_options import JobOptions

_POLICY = ("activeDeadlineSeconds", "backoffLimit", "suspend")
_MEANINGLESS_POLICY = ("cleanPodPolicy", "ttlSecondsAfterFinished", "schedulingPolicy", "managedBy")
_HONOURED = (
    *("mpiReplicaSpecs", "slotsPerWorker", "mpiImplementation", "runLauncherAsWorker", "runPolicy"),
    *("launcherCreationPolicy", "mainContainer", *_POLICY),
)
_MEANINGLESS = ("sshAuthMountPath", "mpiDistribution", *_MEANINGLESS_POLICY)
_REFUSED = dict.fromkeys(
    ("template", "replicas", "gpus", "processingUnits"), "describe a Launcher and a Worker in mpiReplicaSpecs"
)
_FOLDER, _VOLUME = "/etc/mpi", "pilotage-mpi"
_IDLE = (b"sleep", b"2147483647")
# A command that waits, or that only sets up the ssh server, which nothing here needs.
_ONLY_WAITS = re.compile(rb"\s*(((\S*/)?(ba)?sh -\w*c )?\s*(\S*/)?(sleep|tail -f /dev/null|.*ssh)\w*\b.*)?")


def mpi_job_stage(
    document: Field, data: dict[tuple[str, str], KeyValues], folder: bytes, options: JobOptions
) -> Stage:
    document.check(("apiVersion", "kind", "metadata", "spec"), ("status",))
    spec, name = document["spec"].required(), pod_name(document["metadata"])
    spec.check(_HONOURED, _MEANINGLESS, _REFUSED)
    replicas = spec["mpiReplicaSpecs"].required()
    replicas.check(("Launcher", "Worker"))
    launcher, worker = replicas["Launcher"].required(), replicas["Worker"]
    if _count(launcher) != 1:
        raise launcher["replicas"].error("must be 1")
    workers = _count(worker) if worker else 0
    slots = (spec["slotsPerWorker"].integer(least=0) if spec["slotsPerWorker"] else 1) or 1
    hosts = ["localhost"] * (spec["runLauncherAsWorker"].flag() or not workers)
    options = _with_policy(with_annotations(options, document["metadata"]), spec)
    working = options if "cpus" in options.given else structs.replace(options, cpus=slots * WHOLE)
    waiting = structs.replace(options, cpus=0, mem=0, max_mem=0, gpus=0, resource=())

    def read(replica: Field, role: str, defaults: JobOptions) -> Template:
        return pod_stage(_as_pod(replica, f"{name}-{role}"), data, folder, defaults).template

    leader = read(launcher, "launcher", working if hosts else waiting)
    hosts += map(remote_shell.alias_of, range(workers))
    roles = [_launcher(leader, spec, hosts, slots, after=("worker",) * bool(workers))]
    if workers:
        roles.insert(0, _worker(read(worker, "worker", working), spec, workers))
    template = structs.replace(
        leader,
        program=Program(cwd=leader.program.cwd),
        name=leader.name if options.name else (name.encode(),),
        needs=structs.replace(leader.needs, resources=Resources()),
        roles=tuple(roles),
    )
    return Stage(template, dependencies=options.dependencies, label=name)


def _count(replica: Field) -> int:
    replica.check(("replicas", "template"), ("restartPolicy",))
    count = replica["replicas"].integer(least=0) if replica["replicas"] else 1
    if count >= MAX_GANG_MEMBERS:
        raise replica["replicas"].error(f"a gang has at most {MAX_GANG_MEMBERS:,} members")
    return count


def _with_policy(options: JobOptions, spec: Field) -> JobOptions:
    """Older versions have these fields in the spec itself."""
    spec["runPolicy"].check(_POLICY, _MEANINGLESS_POLICY)
    deadline, retries, suspend = (spec["runPolicy"][key] or spec[key] for key in _POLICY)
    if suspend.flag():
        raise suspend.error("cannot be honoured: nothing here would resume it")
    return structs.replace(
        options,
        time=float(deadline.integer(least=1)) if deadline else options.time,
        max_time=None if deadline else options.max_time,
        retries=retries.integer(least=0) if retries else options.retries,
    )


def _as_pod(replica: Field, name: str) -> Field:
    template = replica["template"].required()
    template.check(("metadata", "spec"))
    node = template.node
    metadata = {key: field.node for key, field in template["metadata"].entries().items()}
    metadata["name"] = structs.replace(node, value=name)
    entries = {"metadata": structs.replace(node, value=metadata), "spec": template["spec"].node}
    return Field(structs.replace(node, value=entries), template.path, template.left_out)


def _main_first(template: Template, spec: Field) -> tuple[Pod, Container, list[Container]]:
    """`pilotage exec` enters a pod's first container."""
    pod = template.program.pod
    assert pod is not None
    main, *others = sorted(pod.containers, key=lambda each: each.name != spec["mainContainer"].text())
    return pod, main, others


def _worker(template: Template, spec: Field, count: int) -> Role:
    pod, main, others = _main_first(template, spec)
    if not all(map(_ONLY_WAITS.fullmatch, re.split(rb"[;&|\n]", b" ".join(main.command + main.args)))):
        problem = "its command cannot be honoured: a worker only idles; prepare it in an init container"
        raise spec["mpiReplicaSpecs"]["Worker"].error(problem)
    main = structs.replace(
        main, command=_IDLE, args=(), env=(Variable(b"K_MPI_JOB_ROLE", b"worker"), *main.env)
    )
    pod = structs.replace(pod, containers=(main, *others))
    program = structs.replace(template.program, pod=pod, stdout=None, stderr=None)
    return Role("worker", program, template.needs.resources, count, max_mem=template.needs.max_mem)


def _launcher(template: Template, spec: Field, hosts: list[str], slots: int, after: tuple[str, ...]) -> Role:
    pod, main, others = _main_first(template, spec)
    is_hydra = spec["mpiImplementation"].choice(("OpenMPI", "Intel", "MPICH")) in ("Intel", "MPICH")
    variables = [Variable(name.encode(), value.encode()) for name, value in _variables(slots).items()]
    mount = Mount(_VOLUME, _FOLDER.encode(), read_only=True)
    main = structs.replace(main, env=(*variables, *main.env), mounts=(*main.mounts, mount))
    volume = Volume(_VOLUME, _files(hosts, slots, is_hydra))
    pod = structs.replace(pod, containers=(main, *others), volumes=(*pod.volumes, volume))
    program = structs.replace(template.program, pod=pod)
    needs = template.needs
    return Role("launcher", program, needs.resources, after=after, leader=True, max_mem=needs.max_mem)


def _variables(slots: int) -> dict[str, str]:
    return remote_shell.launcher_variables(f"{_FOLDER}/remote-shell") | {
        "K_MPI_JOB_ROLE": "launcher",
        "OMPI_MCA_orte_default_hostfile": f"{_FOLDER}/hostfile.openmpi",
        "PRTE_MCA_prte_default_hostfile": f"{_FOLDER}/hostfile.openmpi",
        "HYDRA_HOST_FILE": f"{_FOLDER}/hostfile.hydra",
        "I_MPI_HYDRA_HOST_FILE": f"{_FOLDER}/hostfile.hydra",
        "I_MPI_PERHOST": str(slots),
        # Open MPI names its shared memory by host. Workers share nodes and /dev/shm, but not /tmp.
        "OMPI_MCA_btl_vader_backing_directory": "/tmp",
        "OMPI_MCA_btl_sm_backing_directory": "/tmp",
    }


def _files(hosts: list[str], slots: int, is_hydra: bool) -> tuple[File, ...]:
    hydra = "".join(f"{host}:{slots}\n" for host in hosts).encode()
    openmpi = "".join(f"{host} slots={slots}\n" for host in hosts).encode()
    command = f"{remote_shell.TOOLS_IN_CONTAINER.decode()}/pilotage exec --shell worker"
    agent = remote_shell.script(command, names_daemons=True)
    return (
        File(b"hostfile", hydra if is_hydra else openmpi),
        File(b"hostfile.hydra", hydra),
        File(b"hostfile.openmpi", openmpi),
        File(b"discover_hosts.sh", f"#!/bin/sh\ncat {_FOLDER}/hostfile.hydra\n".encode(), 0o755),
        File(b"remote-shell", agent.encode(), 0o755),
    )
