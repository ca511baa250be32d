import pytest

from langgraph_dynamodb.thread import lease


@pytest.fixture
def watchful(monkeypatch):
    """A holder sees at once that the clock has moved."""
    monkeypatch.setattr(lease, "_LONGEST_PAUSE", 0.005)
