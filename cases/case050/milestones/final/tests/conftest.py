import signal

import pytest


@pytest.fixture(autouse=True)
def time_limit():
    """A solution that takes exponential time fails one test, rather than using up the judge's whole budget."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("still running after 20 seconds", pytrace=False))
    signal.alarm(20)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)
