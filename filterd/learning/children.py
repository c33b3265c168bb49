"""What a helper process does first."""

import multiprocessing
import os
import signal
import threading


def end_with_parent() -> None:
    """End when the parent does, even by SIGKILL, and without a traceback on Ctrl-C."""
    for stopping in signal.SIGINT, signal.SIGTERM:
        signal.signal(stopping, signal.SIG_DFL)
    threading.Thread(target=_wait_for_parent, daemon=True).start()


def _wait_for_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(os.EX_TEMPFAIL)
