"""What a batch job's `Shape` needs of the pilots."""

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import BATCH_ROLE, NODE_ROLE, Shape
from pilotage.core.model.spec import MAX_GANG_MEMBERS, Program, Role, Template
from pilotage.core.units import plural


def sized(template: Template, shape: Shape) -> Template:
    """`template` is that of the script alone. Its counted resources are kept, for each node."""
    program, tasks, (fewest, most) = template.program, shape.task_count, shape.node_range
    if fewest > most:
        raise InputError(
            f"{tasks} tasks do not fit on {plural(most, 'node')} with {shape.tasks_per_node} on each"
        )
    if tasks > MAX_GANG_MEMBERS:
        raise InputError(f"--ntasks: a job can have at most {MAX_GANG_MEMBERS:,} tasks")
    counted = template.needs.resources.counted
    needs = structs.replace(template.needs, resources=shape.on_node(-(-tasks // fewest), counted))
    if most == 1 or (fewest == 1 and program.needs_container):
        return structs.replace(template, needs=needs)
    if program.needs_container:
        raise InputError("--image is for one node: on several, write `srun apptainer exec IMAGE PROGRAM`")
    each_further_task = shape.on_node(2).minus(shape.on_node(1))
    roles = (
        Role(BATCH_ROLE, program, shape.on_node(1, counted), leader=True),
        Role(NODE_ROLE, Program(cwd=program.cwd), each_further_task, tasks - 1),
    )
    return structs.replace(template, needs=needs, roles=roles)
