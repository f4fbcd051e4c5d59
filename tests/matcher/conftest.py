"""Fixtures for the tests of the matcher."""

import pytest

from matcher_rig import World


@pytest.fixture
def world():
    world = World()
    yield world
    world.connection.close()
