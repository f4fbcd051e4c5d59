"""The memory and time that the matcher gives a job in place of its first guess."""

from msgspec import Struct
from msgspec.msgpack import decode
from msgspec.structs import replace

from pilotage.core.model.resources import NO_CEILING, Resources
from pilotage.core.model.spec import Role, Template


class Share(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a job is given. Zero stands for what it asked for. The memory is for each member of a gang."""

    mem: int = 0
    time: float = 0.0


AS_ASKED = Share()


def mem_range(template: Template, role: Role | None = None) -> tuple[int, int]:
    """The first guess and the ceiling of a job or a member. They are equal if its memory is fixed."""
    asked = template.needs if role is None or template.spread else role
    guess, pod = asked.resources.mem, (role or template).program.pod
    if asked.max_mem:
        return guess, asked.max_mem
    if role and not template.spread and role.resources == Resources():  # A launcher asks for nothing.
        return 0, 0
    limit = guess if pod is None else pod.mem_limit
    return guess, max(limit, guess) if limit else NO_CEILING


def mem_ranges(template: Template) -> list[tuple[int, int]]:
    """The ranges of those members whose memory is not fixed."""
    ranges = [mem_range(template, role) for role in template.roles] or [mem_range(template)]
    return [(guess, ceiling) for guess, ceiling in ranges if guess < ceiling]


def first_guess(template: Template) -> Share:
    """Zero for a size that is fixed, or was not given."""
    needs = template.needs
    mem = min((guess for guess, _ in mem_ranges(template)), default=0)
    return Share(mem, needs.time if needs.time and needs.max_time else 0.0)


def with_share(template: Template, share: Share) -> Template:
    """The template as a pilot gets it. A size that is fixed stays, and none passes its ceiling."""
    if share.time and (ceiling := template.needs.max_time):
        template = replace(template, needs=replace(template.needs, time=min(share.time, ceiling)))
    return _with_mem(template, share.mem) if share.mem and mem_ranges(template) else template


def as_granted(template: Template, stored_share: bytes) -> Template:
    return with_share(template, decode(stored_share, type=Share)) if stored_share else template


def _with_mem(template: Template, mem: int) -> Template:
    if template.roles and not template.spread:
        return replace(template, roles=tuple(_role_with_mem(template, role, mem) for role in template.roles))
    guess, ceiling = mem_range(template)
    mem, needs, job = min(mem, ceiling), template.needs, template.batch_job
    if job and (guess or template.spread):  # A script that asked for none is told of none, if possible.
        job = replace(job, shape=replace(job.shape, mem=-(-mem >> 20)))
    needs = replace(needs, resources=replace(needs.resources, mem=mem), max_mem=ceiling)
    roles = tuple(
        replace(role, resources=replace(role.resources, mem=mem)) if role.leader else role
        for role in template.roles
    )
    return replace(template, needs=needs, roles=roles, batch_job=job)


def _role_with_mem(template: Template, role: Role, mem: int) -> Role:
    guess, ceiling = mem_range(template, role)
    resources = replace(role.resources, mem=min(max(mem, guess), ceiling))
    return replace(role, resources=resources, max_mem=ceiling) if guess < ceiling else role
