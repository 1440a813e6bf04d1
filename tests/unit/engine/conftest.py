import logging

import pytest


@pytest.fixture(autouse=True)
def no_failure_is_logged(caplog):
    """The engine contains its own faults, so they show only in the log."""
    yield
    assert not [each for each in caplog.get_records("call") if each.levelno >= logging.ERROR]
