"""Telling systemd's journal how grave a line of standard error is: see sd-daemon(3)."""

import contextlib
import os


def priority_prefix(priority: int) -> str:
    """What starts a line of this syslog priority, if the journal reads it. That takes it off."""
    with contextlib.suppress(OSError):
        stream = os.fstat(2)
        # The variable is inherited, also where standard error has been sent elsewhere.
        if os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}":
            return f"<{priority}>"
    return ""
