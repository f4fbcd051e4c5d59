"""What a gang's member gets beyond a job: variables, and the `pilotage` command or its part in MPI."""

import os
import shlex
from functools import cache
from hashlib import blake2b

from msgspec import json, structs

from pilotage.ce.job import Job, plain_variables
from pilotage.core.model.spec import Blanks, Mpi, Template
from pilotage.core.payload.remote_shell import TOOLS_IN_CONTAINER
from pilotage.core.protocol.messages import GangPlan
from pilotage.gang.exec import container_proxy
from pilotage.gang.mpi.settings import MpiSettings
from pilotage.gang.processes import own_module


def as_member(job: Job, template: Template, plan: GangPlan, blanks: Blanks, state_folder: bytes) -> Job:
    """The job with what it needs to know of its gang, and with its part in it."""
    role, rank = template.role_of(job.member or 0)
    members = ((each.name, number) for each in template.roles for number in range(each.replicas))
    hosts = (f"{name} {number} {host}\n" for (name, number), host in zip(members, plan.hosts, strict=True))
    env = {
        b"PILOTAGE_ROLE": role.name.encode(),
        b"PILOTAGE_RANK": b"%d" % rank,
        b"PILOTAGE_PORT": b"%d" % plan.port,
        b"PILOTAGE_DIR": state_folder,  # For `pilotage exec`.
        **plain_variables(job.env),
    }
    files = {**job.files, b"PILOTAGE_HOSTFILE": "".join(hosts).encode()}
    job = structs.replace(job, env=env, files=files, ready=role.ready, ready_timeout=role.ready_timeout)
    if template.mpi is not None:
        return _in_mpi_job(job, template, template.mpi, plan, blanks)
    tools = lay_out_tools(env[b"PILOTAGE_DIR"])
    if job.image is None and job.pod is None:
        path = env.get(b"PATH") or (job.base_env or {}).get(b"PATH") or os.fsencode(os.defpath)
        return structs.replace(job, env=env | {b"PATH": b"%s/host:%s" % (tools, path)})
    return structs.replace(
        job,
        env=env if job.pod is None else env | {b"PILOTAGE_POD": job.pod.name.encode()},
        binds=(*job.binds, b"%s/container:%s:ro" % (tools, TOOLS_IN_CONTAINER)),
    )


def remote_command(ticket: bytes) -> tuple[list[str], dict[bytes, bytes]]:
    """The argv and variables of the process that serves one `pilotage exec` beside a member."""
    return own_module("pilotage.gang.exec.remote_command"), {b"PILOTAGE_TICKET": ticket.hex().encode()}


@cache
def lay_out_tools(state_folder: bytes) -> bytes:
    """Makes folders that hold only `pilotage`, so that no other program of ours gets on a PATH."""
    scripts = {
        b"host": f'#!/bin/sh\nexec {shlex.join(own_module("pilotage.cli"))} "$@"\n',
        b"container": container_proxy.CALLER,
    }
    digest = blake2b(ascii(scripts).encode(), digest_size=6).hexdigest()
    tools = b"%s/tools/%s" % (state_folder, digest.encode())
    for kind, text in scripts.items():
        if not os.path.exists(path := b"%s/%s/pilotage" % (tools, kind)):
            for folder in (os.path.dirname(tools), tools, os.path.dirname(path)):
                os.makedirs(folder, 0o700, exist_ok=True)  # Only the last of a path gets the mode.
            draft = b"%s/%s" % (tools, os.urandom(8).hex().encode())
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as file:
                file.write(os.fsencode(text))
            os.rename(draft, path)
    return tools


def _in_mpi_job(job: Job, template: Template, mpi: Mpi, plan: GangPlan, blanks: Blanks) -> Job:
    """The ranks are the first members, and the launcher is the last."""
    program, env, rank = template.program, plain_variables(job.env), job.member or 0
    places = plan.places or [plan.hosts.index(host) for host in plan.hosts]
    command = blanks.words(program)
    if program.line is not None:
        command = [b"bash", b"--norc", b"-c", b"--", *command]
    identity = ascii((env[b"PILOTAGE_DIR"], job.id, job.attempt, plan.port)).encode()
    is_launcher = rank == mpi.ranks
    settings = MpiSettings(
        blake2b(identity, digest_size=12).hexdigest(),
        places[rank],
        mpi.family,
        places[:rank] if is_launcher else [],
        program.pipefail,
        template.policy.checkpoint_signal,
        (program.stdout is not None, program.stderr is not None),
    )
    env = env | {b"PILOTAGE_MPI": json.encode(settings)}
    if not is_launcher:
        env[b"PILOTAGE_SIZE"] = b"%d" % mpi.ranks
        env[b"PILOTAGE_LOCAL_RANK"] = b"%d" % places[:rank].count(places[rank])
        env[b"PILOTAGE_LOCAL_SIZE"] = b"%d" % places[:-1].count(places[rank])
    module = "pilotage.gang.mpi.launcher" if is_launcher else "pilotage.gang.mpi.rank"
    return structs.replace(job, command=[*map(os.fsencode, own_module(module)), *command], env=env)
