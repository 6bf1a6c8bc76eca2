import os

import pytest


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """A store has about eighty files, and none has to outlast a power cut here."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
