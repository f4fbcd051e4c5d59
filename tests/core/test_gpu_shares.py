from hypothesis import given
from hypothesis import strategies as st

from pilotage.core.model.resources import GpuShares

sizes = st.sampled_from([1, 250, 400, 500, 999, 1000, 2000, 3000])


def place(shares, gpus):
    devices = shares.choose(gpus)
    assert shares.has_room(devices, gpus)
    shares.take(devices, gpus)
    return devices


def test_a_fraction_goes_to_the_fullest_device_with_room():
    shares = GpuShares(3)
    assert [place(shares, gpus) for gpus in (600, 500, 400, 500, 1000)] == [(0,), (1,), (0,), (1,), (2,)]


def test_halves_of_two_devices_are_no_whole_one():
    shares = GpuShares(2)
    shares.take((0, 1), 500)
    assert (shares.holds(500), shares.holds(600), shares.holds(1000)) == (2, 0, 0)


def test_a_device_that_does_not_exist_has_no_room():
    assert not GpuShares(1).has_room((1,), 500)


@given(st.lists(st.tuples(sizes, st.booleans()), max_size=20), sizes)
def test_no_device_is_overbooked_and_holds_tells_how_many_more_fit(steps, size):
    shares, held = GpuShares(3), []
    for gpus, frees_one in steps:
        if shares.holds(gpus):
            held.append((place(shares, gpus), gpus))
        if frees_one and held:
            shares.release(*held.pop(0))
    trial = shares.copy()
    held += [(place(trial, size), size) for _ in range(shares.holds(size))]
    assert trial.holds(size) == 0
    assert all(len(devices) == -(-gpus // 1000) for devices, gpus in held)
    for device in range(3):
        assert sum(min(gpus, 1000) for devices, gpus in held if device in devices) <= 1000
