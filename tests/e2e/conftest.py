import contextlib

import pytest

from tests.support import mailstack
from tests.support.daemon import Daemon


@pytest.fixture
def running():
    """Enters whatever it is given until the test ends, and returns it."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def new_stack(running):
    if reason := mailstack.unavailable():
        pytest.skip(reason)
    return lambda *topology, **options: running(mailstack.MailStack(*topology, **options))


@pytest.fixture
def serve(running, trained):
    """Starts a trained daemon where a stack expects it."""
    return lambda stack, *options: running(
        Daemon(trained, *stack.serve_options, *options, doors=())
    )
