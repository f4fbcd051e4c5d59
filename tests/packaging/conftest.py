import pytest

from environments import copy_checkout


@pytest.fixture(scope="module")
def fresh_copy(tmp_path_factory):
    """At a path that needs quoting."""
    return copy_checkout(tmp_path_factory.mktemp("copy") / "my checkout")
