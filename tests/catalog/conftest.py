import pytest


@pytest.fixture
def saver(world):
    """Trusted, since these tests mix owned threads with others. See `test_closed_owners.py`."""
    return world.saver(owner_key="user_id").scoped(trusted=True)
