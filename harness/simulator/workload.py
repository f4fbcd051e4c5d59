"""Nodes, and work that fits them, drawn by chance."""

from random import Random

from msgspec.structs import replace

from pilotage.agent.node.gpus import CUDA, Gpus
from pilotage.agent.node.offer import Node
from pilotage.core.model.counterparts import Counterparts
from pilotage.core.model.fleets import FleetSpec, NodeShape
from pilotage.core.model.ids import IdSet
from pilotage.core.model.resources import WHOLE, Resources
from pilotage.core.model.slurm_ids import JobRef
from pilotage.core.model.spec import (
    Condition,
    Dependencies,
    Hook,
    Needs,
    Policy,
    Program,
    Role,
    Stage,
    Template,
    Throttle,
    When,
    Work,
)
from pilotage.harness.simulator.stand_ins.pool import REQUEUE_CODE, Payload

_GIB = 2**30
_OUTLASTS_A_LEASE = 6.0
_HOOK = Hook(b"true", b"/", 60.0)
_SIZES = (
    *[Resources(WHOLE)] * 6,
    Resources(500),
    Resources(2 * WHOLE),
    Resources(4 * WHOLE),
    Resources(WHOLE, mem=3 * _GIB),
    Resources(WHOLE, gpus=WHOLE),
    Resources(500, gpus=400),
    Resources(0, gpus=2 * WHOLE),
    Resources(WHOLE, counted=(("licence", 1),)),
)
_MEM_RANGES = ((0, 0), (0, 0), (_GIB, 6 * _GIB), (2 * _GIB, 32 * _GIB), (3 * _GIB, 0))
_GIB_USED = (0.5, 2.5, 2.5, 3, 3, 3.5, 5, 7, 9)
_PAYLOADS = [Payload.SUCCEEDS] * 10 + [Payload.FLAKY] * 2 + [Payload.FAILS, Payload.REQUEUES, Payload.BROKEN]


def draw_nodes(random: Random, alike: bool) -> list[Node]:
    """The first node can hold any one job."""
    gpus = Gpus(("0", "1"), named_in=(CUDA,))
    nodes = [Node("a", Resources(4 * WHOLE, 8 * _GIB, 2 * WHOLE, (("licence", 2),)), gpus)]
    if alike:
        return [replace(nodes[0], name=name) for name in random.choice(("a", "ab"))]
    for name in "bc"[: random.choice((0, 1, 1, 2))]:
        cpus = random.choice((2, 3, 4)) * WHOLE
        has_gpus = random.random() < 0.3
        nodes.append(
            Node(name, Resources(cpus, 4 * _GIB, 2 * WHOLE * has_gpus), gpus if has_gpus else Gpus())
        )
    return nodes


def draw_work(random: Random, name: str, nodes: list[Node], last_job: int) -> Work:
    """The work may wait for one of the jobs up to `last_job`."""
    stages: list[Stage] = []
    for place in range(random.choice((1, 2, 2, 3))):
        stage = _gang(random, nodes) if random.random() < 0.25 else _plain(random)
        if random.random() < 0.2:
            needs = replace(stage.template.needs, throttle=Throttle(f"{name}{place}", random.randint(1, 2)))
            stage = replace(stage, template=replace(stage.template, needs=needs))
        stages.append(replace(stage, label=f"{name}{place}", dependencies=_order(random, stage, stages)))
    if last_job and random.random() < 0.25:
        job = random.randint(1, last_job)
        ids = [(job, job + 1)]
        outside = random.choice((Dependencies(after_ids=ids), Dependencies(after_any_ids=ids)))
        stages[0] = replace(stages[0], dependencies=outside)
    return Work(
        name,
        stages,
        key=name,
        max_running=random.choice((None, None, None, 2)),
        max_failures=random.choice((*[None] * 7, 2)),
        on_end=random.choice((None, _HOOK)),
    )


def draw_batch_job(random: Random, base: int, last_job: int) -> Work:
    """A job or an array as from `sbatch`, with a `--dependency` on jobs up to `last_job`."""
    stage = _plain(random)
    conditions = tuple(
        Condition(when, None if when is When.ALONE else JobRef(base + random.randint(1, last_job)))
        for when in random.choices([*When], k=random.randint(1, 3))
    )
    needs = Dependencies(conditions=conditions, any_of=random.random() < 0.3)
    return Work(
        "sbatch", [replace(stage, template=replace(stage.template, name=(b"x",)), dependencies=needs)]
    )


def draw_run_work(random: Random, nodes: list[Node]) -> Work:
    """A job that fits nowhere must fail in a run, since the run would wait for it for ever."""
    work = draw_work(random, "r", nodes, 0)
    stages = [*work.stages, *misfit_work(random).stages[: random.randint(0, 1)]]
    return replace(work, stages=stages, on_end=_HOOK)


def draw_fleet(random: Random, nodes: list[Node]) -> FleetSpec:
    """The fleet may have all of `nodes` at once."""
    each = random.randint(1, len(nodes))
    return FleetSpec(
        token="simulated",
        walltime=random.choice((15.0, 3600.0)),
        max_allocations=len(nodes) // each,
        nodes=each,
        idle_timeout=1.0,
        arguments=(),
        estimate=NodeShape(nodes[0].resources),
        script=b"",
        log=b"/state/fleet.log",
        cwd=b"/",
        environment={},
    )


def misfit_work(random: Random) -> Work:
    """This job fits no node. It must wait for ever, and hold nobody up."""
    needs = Needs(random.choice(_SIZES), tags=("nowhere",), priority=1)
    return Work("misfit", [Stage(Template(_program(random), needs=needs))])


def deadly_work(random: Random) -> Work:
    """This job kills its pilot. It must fail in the end, and its neighbours must not."""
    program = Program(((Payload.DEADLY.encode(),), (b"0.1",)))
    roles = random.choice(((), (Role("rank", program, replicas=2),)))
    policy = Policy(max_reschedules=random.randint(0, 1))
    return Work("deadly", [Stage(Template(program, policy=policy, roles=roles))])


def edited(random: Random, work: Work) -> Work:
    """Returns the same work, with one stage resized, changed or cut short."""
    stages = list(work.stages)
    place = random.randrange(len(stages))
    stage, template = stages[place], stages[place].template
    edit = random.choice(("resize", "resize", "change", "row", "delete", "nothing"))
    if edit == "resize":
        needs = replace(template.needs, resources=random.choice(_SIZES), max_mem=0)
        stages[place] = replace(stage, template=replace(template, needs=needs))
    elif edit == "change":
        stages[place] = replace(stage, template=replace(template, name=(b"%d" % random.getrandbits(30),)))
    elif edit == "row" and stage.rows:
        stages[place] = replace(stage, rows=[*stage.rows[1:], (b"%d" % random.getrandbits(30),)])
    elif edit == "delete":
        del stages[max(place, 1) :]
    return replace(work, stages=stages)


def _program(random: Random, seconds: float | None = None) -> Program:
    seconds = seconds or random.choice((0.005, 0.05, 0.3, 0.6, 1.2, _OUTLASTS_A_LEASE))
    argv = ((random.choice(_PAYLOADS).encode(),), (b"%f" % seconds,))
    return Program(argv, image=b"/image.sif" if random.random() < 0.1 else None)


def _template(random: Random, program: Program) -> Template:
    once, warned = random.random() < 0.2, random.random() < 0.15
    policy = Policy(
        retries=random.choice((0, 0, 1, 2)),
        max_reschedules=random.choice((0, 3, 3, 3)),
        at_most_once=once,
        requeue_on_exit=() if once else (REQUEUE_CODE,),
        checkpoint_signal=10 if warned else None,
        checkpoint_lead=1.0 * warned,
    )
    time, priority = random.choice((None, None, None, 1.0, 2.0)), random.choice((0, 0, 1))
    return Template(program, needs=Needs(random.choice(_SIZES), time=time, priority=priority), policy=policy)


def _plain(random: Random) -> Stage:
    kind, is_burst = random.choice(("single", "array", "list")), random.random() < 0.2
    template = _template(random, _program(random, 0.005 if is_burst else None))
    count = 12 if is_burst else random.choice((2, 4))
    if random.random() < 0.2:
        return _growing(random, template)
    if kind == "single":
        return Stage(template)
    if kind == "array":
        return Stage(replace(template, kind="array"), ((1, count + 1, 1),))
    rows = [(b"%d" % random.randrange(count),) for _ in range(count)]
    return Stage(replace(template, kind="list", columns=("row",)), ((1, count + 1, 1),), rows)


def _growing(random: Random, template: Template) -> Stage:
    """Each job takes the memory in its row, which may be more than its share, its ceiling or any node."""
    mem, max_mem = random.choice(_MEM_RANGES)
    needs = replace(template.needs, resources=Resources(WHOLE, mem), max_mem=max_mem)
    if needs.time:
        needs = replace(needs, time=needs.time / 4, max_time=random.choice((needs.time, 10.0)))
    program = replace(template.program, argv=(*template.program.argv, (0,)))
    rows = [(b"%d" % (random.choice(_GIB_USED) * _GIB),) for _ in range(4)]
    template = replace(template, program=program, needs=needs, kind="list", columns=("row",))
    return Stage(template, ((1, len(rows) + 1, 1),), rows)


def _gang(random: Random, nodes: list[Node]) -> Stage:
    cpus = sum(node.resources.cpus for node in nodes) // WHOLE
    has_leader = random.random() < 0.6
    idles = has_leader and random.random() < 0.5
    workers = Role(
        "worker",
        Program() if idles else _program(random, 0.6),
        Resources(WHOLE, gpus=random.choice((0, 0, 0, 250))),
        replicas=random.randint(1, min(cpus - 2, 5)),
        ready=random.choice((None, b"true")),
    )
    if workers.resources.gpus:
        workers = replace(workers, replicas=2)
    launcher = Role(
        "launcher",
        _program(random),
        Resources(random.choice((0, 1, 2)) * WHOLE),
        after=random.choice(((), ("worker",), ("worker",))),
        leader=has_leader,
    )
    roles = random.choice(((workers, launcher), (launcher, workers)))
    return Stage(replace(_template(random, Program()), roles=roles))


def _order(random: Random, stage: Stage, earlier: list[Stage]) -> Dependencies:
    chosen: dict[str, tuple[int, ...]] = {"after": (), "after_each": (), "after_any": (), "none": ()}
    for place, source in enumerate(earlier):
        lines_up = bool(stage.indices) and source.indices == stage.indices
        chosen[random.choice(("after", "after_any", "none", *["after_each"] * 3 * lines_up))] += (place,)
    is_matched = chosen["none"] and random.random() < 0.7
    links = (_counterparts(random, stage, chosen["none"], earlier),) if is_matched else ()
    return Dependencies(chosen["after"], chosen["after_each"], chosen["after_any"], counterparts=links)


def _counterparts(
    random: Random, stage: Stage, sources: tuple[int, ...], earlier: list[Stage]
) -> Counterparts:
    """One to one, one to many or many to one, in any order. Some of the sources have no follower."""
    total = sum(len(earlier[source]) for source in sources)
    places = IdSet.of(random.sample(range(total), random.randint((total + 1) // 2, total)))
    count = random.randint(1, min(len(stage), len(places)))
    own, theirs = (
        tuple(at % count for at in random.sample(range(size), size)) for size in (len(stage), len(places))
    )
    return Counterparts(sources, ("row",), own, places.spans(), theirs)
