"""What a batch job's `Shape` needs of the pilots."""

from msgspec import structs

from pilotage.core.errors import InputError
from pilotage.core.model.batch_job import Shape
from pilotage.core.model.resources import WHOLE
from pilotage.core.model.spec import Template


def sized(template: Template, shape: Shape) -> Template:
    """`template` is that of the script alone. Its counted resources are kept."""
    if (shape.nodes or 1) > 1:
        raise InputError("--nodes: a job of several nodes is not honoured")
    gpus = shape.gpus_per_node or shape.gpus or 0
    tasks = shape.tasks or shape.tasks_per_node or gpus * (shape.tasks_per_gpu or 0) or 1
    gpus = gpus or tasks * (shape.gpus_per_task or 0)
    if shape.tasks_per_gpu and not gpus:
        gpus = -(-tasks // shape.tasks_per_gpu)
    cpus = (1 if shape.overcommit else tasks) * (shape.cpus_per_task or 1)
    cpus = max(cpus, gpus * (shape.cpus_per_gpu or 0), shape.min_cpus or 0)
    mem = shape.mem or cpus * (shape.mem_per_cpu or 0) or gpus * (shape.mem_per_gpu or 0)
    resources = structs.replace(template.needs.resources, cpus=cpus * WHOLE, mem=mem << 20, gpus=gpus * WHOLE)
    return structs.replace(template, needs=structs.replace(template.needs, resources=resources))
