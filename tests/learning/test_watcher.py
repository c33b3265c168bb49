import errno
import threading

from structlog.testing import CapturingLogger

from filterd.learning import watcher
from filterd.learning.scan import Mailbox


def test_when_inotify_runs_out_mailboxes_are_still_rescanned(tmp_path, monkeypatch):
    def exhausted(*_, **__):
        raise OSError(errno.ENOSPC, "OS file watch limit reached")

    monkeypatch.setattr(watcher.watchfiles, "watch", exhausted)
    monkeypatch.setattr(watcher, "UNWATCHED_RESCAN_SECONDS", 0)
    mailbox, wake, log = Mailbox("", tmp_path), threading.Event(), CapturingLogger()
    watching = watcher.Watcher(lambda: [mailbox], wake, log)
    assert list(watching.due()) == [mailbox]
    assert wake.wait(30)
    assert [list(watching.due()) for _ in range(3)] == [[mailbox]] * 3
    assert "max_user_watches" in log.calls[0].kwargs["cure"]
