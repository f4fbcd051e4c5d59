"""The sizes that `retry` gives some jobs. They hold through a resume, until the work asks for others."""

from msgspec import structs

from pilotage.core.model.resources import WHOLE
from pilotage.core.model.rows import Part, Sizes
from pilotage.core.model.spec import Template


def resized(part: Part, sizes: Sizes, new_id: int) -> Part | None:
    """Returns a part with these sizes, or None if none differs. It has no identity for a resume to find."""
    template = _with_sizes(part.template, sizes)
    if template == part.template:
        return None
    submitted = part.submitted or _sizes_of(part.template)
    return structs.replace(part, id=new_id, template=template, identity=b"", submitted=submitted)


def lasting_sizes(earlier: Part, template: Template) -> Sizes:
    """Returns the sizes that a retry gave `earlier`, but for those that the work has changed since."""
    assert earlier.submitted is not None
    all_three = (earlier.submitted, _sizes_of(earlier.template), _sizes_of(template))
    by_field = zip(*map(structs.astuple, all_three), strict=True)
    return Sizes(*(given if given != submitted == asked else None for submitted, given, asked in by_field))


def _sizes_of(template: Template) -> Sizes:
    return Sizes(template.needs.resources.cpus, template.needs.resources.mem, template.needs.time)


def _with_sizes(template: Template, sizes: Sizes) -> Template:
    asked = {name: value for name, value in (("cpus", sizes.cpus), ("mem", sizes.mem)) if value is not None}
    needs = structs.replace(template.needs, resources=structs.replace(template.needs.resources, **asked))
    if sizes.time is not None:
        needs = structs.replace(needs, time=sizes.time)
    # A role that asked for nothing, such as a launcher, stays that way.
    roles = tuple(
        structs.replace(role, resources=structs.replace(role.resources, **asked))
        if role.resources.cpus
        else role
        for role in template.roles
    )
    if template.batch_job:
        shape = template.batch_job.shape
        if sizes.cpus is not None:  # For a job that may span nodes, they are for each task.
            tasks = 1 if template.spread else shape.task_count
            shape = structs.replace(shape, cpus_per_task=max(-(-sizes.cpus // WHOLE) // tasks, 1))
        if sizes.mem is not None:
            shape = structs.replace(shape, mem=-(-sizes.mem >> 20), mem_per_cpu=None, mem_per_gpu=None)
        template = structs.replace(template, batch_job=structs.replace(template.batch_job, shape=shape))
    return structs.replace(template, needs=needs, roles=roles)
