"""A learner that nothing can stall for long, in the daemon and under `--follow`."""

import os
import signal
import subprocess
import urllib.error
import urllib.request

import pytest

from tests.support.daemon import Daemon, patched, wait_until
from tests.support.mail import ham, spam
from tests.support.maildirs import Maildir

HURRY = """from filterd.daemon import learning; from filterd.store import heartbeat
learning.REPLACED_AFTER, heartbeat.STALLED_AFTER, heartbeat._WRITE_SECONDS = 6, 3, 0
from filterd.mailbox.maildir import Maildir; import os, time
fetch = Maildir.fetch
"""
HANG = HURRY + "Maildir.fetch = lambda m, i: time.sleep(999) if m.owner == 'ann' else fetch(m, i)"


class Follower(Daemon):
    """`learn --follow`, with the daemon's means of reading its log."""

    def launch(self):
        self._log_start = 0
        argv = [*self._wrapper, *self.options]
        self.process = subprocess.Popen(list(map(str, argv)), stderr=self._output)
        return self

    def wait_until_ready(self):
        self.wait_for("following")


@pytest.fixture
def users(tmp_path):
    boxes = {user: Maildir(tmp_path / "mail" / user) for user in ("ann", "bo")}
    for number, box in enumerate(boxes.values()):
        box.add(spam(number), "Junk")
    return boxes, f"{tmp_path}/mail/{{user}}"


def labelled(filterd):
    return {user: sum(n.values()) for user, n in filterd.json("status")[0]["users"].items()}


def health(daemon, route):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        return opener.open(daemon.ready["metrics"] + route).status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("under", ["daemon", "follow"])
def test_a_hung_learner_is_reported_and_replaced_and_the_others_are_learned(filterd, users, under):
    watch = ("--watch", users[1]) if under == "daemon" else ()
    options = "--metrics", "127.0.0.1:0", *watch
    with Daemon(filterd.state, *options, doors=["spamd"], wrapper=patched(HANG)) as daemon:
        argv = filterd.argv("learn", "--follow", "--maildir", users[1])
        learner = daemon if watch else Follower(None, *argv, wrapper=patched(HANG)).launch()
        try:
            wait_until(lambda: health(daemon, "/health") == 503)
            assert health(daemon, "/ready") == 200
            assert learner.wait_for("learner_hung")["mailbox"] == str(users[0]["ann"].root)
            wait_until(lambda: labelled(filterd) == {"bo": 1})
            wait_until(lambda: health(daemon, "/health") == 200)
            assert "mail/ann, which is set aside" in filterd("status").out
            assert "mail/ann, which is set aside" in filterd("doctor", exits=None).out
        finally:
            learner.stop()


def test_status_and_doctor_see_a_heartbeat_that_has_stopped(filterd, trained, users):
    with Follower(None, *filterd.argv("learn", "--follow", "--maildir", users[1])):
        [path] = (trained / "heartbeats").iterdir()
        assert filterd.json("status")[0]["problems"] == []
    assert not path.exists()
    path.write_text(f"[{os.path.getmtime(trained) - 120}, []]")
    assert "has stalled" in filterd("status").out
    findings = filterd.json("doctor", exits=None)
    assert [one["level"] for one in findings if one["check"] == "learner"] == ["problem"]


def test_a_slow_mailbox_takes_turns_with_the_others(filterd, users):
    for number in range(100):
        users[0]["ann"].add(ham(number), days_old=9)
    slow = HURRY + "Maildir.fetch = lambda m, i: time.sleep(0.02) or fetch(m, i)\n"
    slow += "from filterd.learning import learner; learner.MAILBOX_SECONDS = 0.5"
    argv = filterd.argv("learn", "--follow", "--maildir", users[1])
    with Follower(None, *argv, wrapper=patched(slow)) as follower:
        assert labelled(filterd) == {"ann": 101, "bo": 1}
        turns = [line["user"] for line in follower.log("learned")]
        assert turns[:3] == ["ann", "bo", "ann"]


@pytest.mark.parametrize(("fault", "event"), [("1 / 0", "bug"), ("os._exit(1)", "keeper_died")])
def test_a_bug_or_a_crash_that_one_mailbox_provokes_stops_no_other(filterd, users, fault, event):
    bug = f"{HURRY}Maildir.fetch = lambda m, i: {fault} if m.owner == 'ann' else fetch(m, i)"
    argv = filterd.argv("learn", "--follow", "--maildir", users[1])
    with Follower(None, *argv, wrapper=patched(bug)) as follower:
        assert labelled(filterd) == {"bo": 1} and follower.log(event)


@pytest.mark.parametrize("signalled", ["daemon", "follower"])
def test_a_follower_reloads_with_the_daemon_or_alone(filterd, users, tmp_path, signalled):
    config, (boxes, template) = tmp_path / "filterd.toml", users
    config.write_text(f'watch = ["{template}"]\n')
    with (
        Daemon(filterd.state, "--config", config, "-o", "watch=", doors=["spamd"]) as daemon,
        Follower(None, *filterd.argv("learn", "--follow", "--config", config)) as follower,
    ):
        with config.open("a") as file:
            file.write('[[rules]]\nrecipient = "ann@example.test"\nlearn = false\n')
        (daemon if signalled == "daemon" else follower).process.send_signal(signal.SIGHUP)
        follower.wait_for("reloaded")
        for number, box in enumerate(boxes.values(), 5):
            box.add(spam(number), "Junk")
        wait_until(lambda: labelled(filterd)["bo"] == 2)
        assert labelled(filterd)["ann"] == 1
        config.write_text("nonsense")
        assert follower.reload()["event"] == "reload_failed"
