"""An attempt that a pilot holds, and the job that the pool is given for it."""

import os
from collections.abc import Mapping

from msgspec import Struct

from pilotage.agent.node.offer import Node
from pilotage.agent.node.resources import Assignment
from pilotage.backends import find_allocation
from pilotage.ce.job import Job, Key
from pilotage.ce.processes.limits import SoftLimits, differing_limits
from pilotage.core.footprint.command.tools import names_nothing
from pilotage.core.footprint.subject import FootprintSpec, subject_of, watched_programs
from pilotage.core.model.resources import WHOLE, Resources, in_wholes
from pilotage.core.model.spec import Blanks, Environment, Role, Template
from pilotage.core.payload.own_variables import ARRAY_ID, DEFAULTS, marked
from pilotage.core.payload.redirection import given_paths
from pilotage.core.protocol.messages import AttemptKey, Description, GangPlan, Grant
from pilotage.gang.members import as_member

_CACHED = 64
_THREADS = b"OMP_NUM_THREADS"


class Task(Struct, eq=False):
    """One attempt that was granted to this pilot, and how far it has come."""

    key: AttemptKey
    grant: Grant
    description: Description
    environment: Environment
    need: Resources
    granted_at: float
    plan: GangPlan | None = None
    role: Role | None = None
    released: bool = True
    """A member of a gang holds its room, but starts only when the matcher releases it."""
    assignment: Assignment | None = None
    follows: bool = False
    """It was given to the pool with `submit_behind`."""
    in_pool: bool = False
    started_at: float | None = None
    ready: bool = False
    warned: bool = False

    @property
    def pool_key(self) -> Key:
        return self.key[0] if self.role is None else (self.key[0], self.key[2])


def task_for(
    grant: Grant, description: Description, environment: Environment, plan: GangPlan | None, now: float
) -> Task:
    template = description.template
    if not template.roles:
        return Task(grant.key, grant, description, environment, template.needs.resources, now)
    role = template.role_of(grant.key[2])[0]
    return Task(grant.key, grant, description, environment, role.resources, now, plan, role, released=False)


def _subject(
    template: Template, member: int, command: bytes | list[bytes], blanks: Blanks
) -> FootprintSpec | None:
    program = template.program
    options = program.setup or program.stdout or program.stderr or program.image
    if not (options or template.roles or template.inputs or template.outputs) and names_nothing(command):
        return None
    watched = watched_programs(template).get(member)
    return None if watched is None else subject_of(template, watched, blanks)


class JobMaker:
    """Fills in a task's template to make the `Job` that the pool runs."""

    def __init__(self, node: Node, pilot_environ: Mapping[str, str], folder: bytes) -> None:
        self._node, self._allocation, self._folder = node, find_allocation(pilot_environ), folder
        # The pool sends an environment to a worker only when it is another object.
        self._bases: dict[tuple[object, ...], Environment] = {}
        self._limits_by_batch: dict[int, tuple[int | None, SoftLimits]] = {}

    def make(self, task: Task, deadline: float | None, grace: float) -> Job:
        assigned = task.assignment
        assert assigned is not None
        (job, attempt, member), template, role = task.key, task.description.template, task.role
        program = role.program if role else template.program
        blanks = Blanks(task.grant.row, task.grant.index, job, attempt)
        fill = blanks.fill
        base, index = self._base(task), b"%d" % (task.grant.index or 0)
        env = {
            b"PILOTAGE_JOB_ID": b"%d" % job,
            b"PILOTAGE_ATTEMPT": b"%d" % attempt,
            b"PILOTAGE_INDEX": index,
        }
        if template.kind == "array":
            env[b"SLURM_ARRAY_TASK_ID"] = index
        if assigned.devices:
            env.update(self._node.gpus.variables(assigned.devices))
        for name, value in program.env:
            env[name] = fill(value)
        if _THREADS in env:  # It is the user's, even if it equals the default.
            env[DEFAULTS] = marked(self._defaults(task, without=_THREADS), {})[DEFAULTS]
        umask, limits = self._limits(task.description)
        command = blanks.words(program) if program.line is None else blanks.words(program)[0]
        stdout, stderr = (
            given_paths(template, member, blanks) if program.stdout or program.stderr else (None, None)
        )
        made = Job(
            job,
            command,
            cpus=task.need.cpus / WHOLE,
            attempt=attempt,
            member=member if role else None,
            batch=task.description.batch,
            cwd=fill(program.cwd),
            base_env=base,
            env=env,
            setup=program.setup,
            pipefail=program.pipefail,
            stdout=stdout,
            stderr=stderr,
            keeps_earlier=attempt > 1 and not task.grant.untried,
            time_limit=template.needs.time,
            deadline=deadline,
            launch_timeout=template.policy.launch_timeout,
            mem=task.need.mem,
            cpu_set=assigned.cpu_set,
            gpu_kind=self._node.gpus.kind if assigned.devices else None,
            image=program.image,
            binds=program.binds,
            pod=program.pod,
            digests=template.digests,
            grace=grace,
            umask=umask,
            limits=limits,
            subject=_subject(template, member, command, blanks) if task.description.footprints else None,
        )
        return as_member(made, template, task.plan, blanks, self._folder) if task.plan else made

    def _limits(self, description: Description) -> tuple[int | None, SoftLimits]:
        if description.batch not in self._limits_by_batch:
            if len(self._limits_by_batch) >= _CACHED:
                self._limits_by_batch.clear()
            self._limits_by_batch[description.batch] = differing_limits(description.limits)
        return self._limits_by_batch[description.batch]

    def _defaults(self, task: Task, without: bytes = b"") -> Environment:
        """What Pilotage sets under names that the submitter could have set too."""
        wanted = {_THREADS: b"%d" % _whole_cpus(task.need)}
        if task.role:
            wanted[b"PILOTAGE_DIR"] = self._folder
        defaults = {name: wanted[name] for name in wanted if name != without and name not in task.environment}
        if task.description.template.array is not None:
            defaults[ARRAY_ID] = b"%d" % task.description.array_id
        return defaults

    def _base(self, task: Task) -> Environment:
        description, need, array = task.description, task.need, task.description.template.array
        key = description.environment, need, array, description.array_id, task.role is None
        if (base := self._bases.get(key)) is None:
            if len(self._bases) >= _CACHED:
                self._bases.clear()
            described = self._allocation.job_variables(
                cpus=_whole_cpus(need), mem_bytes=need.mem, gpus=-(-need.gpus // WHOLE)
            )
            base = self._bases[key] = {
                **task.environment,
                **marked(self._defaults(task), {}),
                **(array.variables() if array else {}),
                **{os.fsencode(name): os.fsencode(value) for name, value in described.items()},
                **self._node.gpus.variables(()),
                b"PILOTAGE_CPUS": str(in_wholes(need.cpus)).encode(),
                b"PILOTAGE_PILOT": self._node.name.encode(),
            }
        return base


def _whole_cpus(need: Resources) -> int:
    return max(-(-need.cpus // WHOLE), 1)
