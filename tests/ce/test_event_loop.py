"""A worker's poll."""

import os

from pilotage.ce.event_loop import EventLoop


def test_an_event_is_not_passed_to_a_later_owner_of_its_descriptor():
    loop, called = EventLoop(), []
    with open(os.devnull) as first, open(os.devnull) as second:

        def hand_over():
            loop.unwatch(second.fileno())
            loop.watch(second.fileno(), lambda: called.append("later owner"))
            called.append("first")

        loop.watch(first.fileno(), hand_over)
        loop.watch(second.fileno(), lambda: called.append("earlier owner"))
        loop.turn()
    assert called == ["first"]
