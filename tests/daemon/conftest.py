import contextlib

import pytest

from tests.support.daemon import Daemon
from tests.support.next_hop import NextHop


@pytest.fixture
def hop():
    with contextlib.closing(NextHop()) as server:
        yield server


@pytest.fixture
def serve(state, hop):
    """Starts a daemon on `state` that relays to `hop`, and stops it after the test."""
    with contextlib.ExitStack() as stack:

        def start(*options, relay=True, **more):
            route = ("--relay", hop.url) if relay else ()
            return stack.enter_context(Daemon(state, *route, *options, **more))

        yield start
