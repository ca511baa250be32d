import asyncio

import pytest

from langgraph_dynamodb.thread import lease


@pytest.fixture
def frozen(monkeypatch):
    """No lease is renewed between puts, as if every worker were frozen inside its node."""
    monkeypatch.setattr(lease, "_renew", lambda *_: asyncio.sleep(0))


@pytest.fixture
def watchful(monkeypatch):
    """A holder sees at once that the clock has moved."""
    monkeypatch.setattr(lease, "_LONGEST_PAUSE", 0.005)
