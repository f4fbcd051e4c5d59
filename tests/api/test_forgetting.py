"""Which batches `forget` takes a range or "all" to mean."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from matcher_rig import World, stage
from pilotage import InputError
from pilotage.batches.forgetting import forget
from pilotage.connection.paging import batch_views
from pilotage.core.model.ids import IdSet
from pilotage.store.folder import StateFolder


@pytest.fixture
def world(tmp_path):
    """Batches 1 to 3 have ended, with two jobs each."""
    world = World()
    world.session, world.folder = nullcontext, StateFolder(tmp_path)
    world.connector = SimpleNamespace(on_folder=lambda step: step())
    for _ in range(3):
        world.add(2)
    world.cancel()
    yield world
    world.connection.close()


def listed(world):
    return [view.batch.id for view in batch_views(world)]


def test_a_range_may_have_gaps(world):
    assert forget(world, 2).jobs == 2
    done = forget(world, ["1-2", range(3, 10**9)])
    assert (str(done.batches), done.jobs, listed(world)) == ("1,3", 4, [])


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ("1-4", "batch 4 still has 1 unfinished job, so nothing was forgotten"),
        ("5-9", "there is no batch 5-9"),
        (-1, "there is no batch -1"),
        (2**70, "there is no batch"),
        (IdSet([(1, 3)]), "names no batches"),
        (None, "names no batches"),
        (True, "names no batches"),
    ],
)
def test_a_refusal_forgets_nothing(world, batches, message):
    world.add()
    with pytest.raises(InputError, match=message):
        forget(world, batches)
    assert listed(world) == [1, 2, 3, 4]


def test_all_leaves_what_unfinished_work_needs(world):
    world.retry(3)
    pilot = world.pilot("a")
    pilot.finish()
    world.run(stage(3))
    pilot.finish()
    world.run(stage(3), limit=1)
    world.add(after_ids=[(3, 4), (9, 10)])
    done = forget(world, "all")
    assert (str(done.batches), listed(world)) == ("1,3", [2, 4, 5, 6])
    assert "batch 5 shares jobs with an earlier batch that stays" in done.kept
    assert world.state(7) == "Done"


def test_all_takes_a_batch_together_with_its_resume(world):
    world.run(stage(3))
    world.run(stage(3))
    world.cancel()
    assert (forget(world, "all").jobs, listed(world)) == (9, [])
