"""--follow: keep learning until stopped."""

import os
import signal
from collections.abc import Callable, Sequence
from typing import NoReturn

from filterd.config import Settings
from filterd.learning.scan import Mailbox
from filterd.store.connection import Store


def follow(
    settings: Settings,
    maildirs: Sequence[str],
    user: str,
    after_scan: Callable[[Store, Mailbox], object] = lambda store, mailbox: None,
) -> NoReturn:
    from filterd.learning.learner import keep_current
    from filterd.log import make_logger

    # Whatever is cut short is a transaction, and the next start does it again.
    for stopping in signal.SIGINT, signal.SIGTERM:
        signal.signal(stopping, lambda *_: os._exit(os.EX_OK))
    log = make_logger()
    log.info("following", maildirs=list(maildirs))
    keep_current(settings, maildirs, log, user, after_scan)
