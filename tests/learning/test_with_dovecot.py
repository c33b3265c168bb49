"""People sorting their mail over IMAP, with real Postfix, Dovecot and mbsync."""

import os
import shutil
import subprocess

import pytest

from tests.support.cli import Filterd
from tests.support.daemon import Daemon, as_account, patched, wait_until
from tests.support.mail import ham, newsletter, spam
from tests.support.mailstack import ALICE, BOB, CONFIG, MailStack, crlf, is_dovecot_24, unavailable

pytestmark = pytest.mark.skipif(bool(unavailable()), reason=str(unavailable()))
SERVICE = 61001


def move_all(stack, source, target):
    with stack.imap() as imap:
        imap.create(target)
        imap.select(source)
        assert imap.uid("MOVE", "1:*", target)[0] == "OK"


def upload(stack, folder, messages, flags=None):
    with stack.imap() as imap:
        imap.create(folder)
        for message in messages:
            assert imap.append(folder, flags, None, crlf(message))[0] == "OK"


def test_dragging_a_newsletter_to_junk_and_back(trained, filterd):
    def labels():
        return sorted(label["label"] for label in filterd.json("history", "-u", "alice"))

    def settled(wanted):
        wait_until(lambda: labels() == wanted, explain=lambda: daemon.output)
        wait_until(lambda: not filterd.json("status")[0]["model"]["is_behind"])

    def send(number):
        stack.send(newsletter(number), [ALICE, BOB])
        stack.settle()
        return len(stack.files("alice")), len(stack.files("alice", "Junk"))

    with (
        MailStack("lmtp") as stack,
        Daemon(
            trained, "--relay", stack.relay, "--watch", stack.maildir_template, doors=[stack.listen]
        ) as daemon,
    ):
        assert [send(number) for number in range(5)][-1] == (5, 0)
        move_all(stack, "INBOX", "Junk")
        settled(["spam"] * 5)
        assert send(5) == (0, 6)
        filterd("learn", "--maildir", stack.maildir_template)  # No person is quicker than a scan.
        move_all(stack, "Junk", "INBOX")
        settled(["ham"] * 6)
        assert send(6) == (7, 0)

        stack.send(spam(0))
        stack.settle()
        move_all(stack, "Junk", "Trash")
        filterd("learn", "--maildir", stack.maildir_template)
        assert labels() == ["ham"] * 6
        assert (len(stack.files("bob")), len(stack.files("bob", "Junk"))) == (7, 0)


@pytest.mark.parametrize("kind", ["gz", "bz2", "lz4", "zstd"])
def test_mail_that_dovecot_compressed(filterd, kind):
    conf = f"protocol imap {{\n mail_plugins = zlib\n}}\nplugin {{\n zlib_save = {kind}\n}}\n"
    if is_dovecot_24():
        conf = f"mail_plugins {{\n mail_compress = yes\n}}\nmail_compress_write_method = {kind}\n"
    message = spam(0) + b"many more words\n" * 20_000
    with MailStack(dovecot_conf=conf) as stack:
        upload(stack, "Junk", [message])
        assert len(stack.mail("alice", "Junk")[0]) < 20_000
        filterd("learn", "--maildir", stack.maildir())
    assert "Forgot tokens from 1 " in filterd("learn", "--forget", stdin=message).out


@pytest.mark.parametrize("has_list", [False, True])
def test_dovecot_lists_a_folder_that_filterd_made_as_subscribed(filterd, trained, has_list):
    with MailStack() as stack:
        with stack.imap() as imap:
            imap.create("Lists")
            if has_list:
                imap.subscribe("Lists")
        options = "--maildir", stack.maildir(), "-o", "spam_folder=Gehalten/Prüfen"
        filterd("deliver", *options, "-o", "spam_action=folder", stdin=spam(0))
        with stack.imap() as imap:
            names = {line.split()[-1] for line in imap.lsub()[1]}
            assert imap.select("Gehalten.Pr&APw-fen") == ("OK", [b"1"])
    assert b"Gehalten.Pr&APw-fen" in names and (b"Lists" in names) == has_list


@pytest.fixture
def imapsieve():
    """A Dovecot set up as the manual says, and a state that it can write in only by its group."""
    stack = MailStack()
    scripts, state = stack.home / "filterd", stack.home / "state"
    shutil.copytree(CONFIG / "dovecot" / "imapsieve", scripts)
    state.mkdir()
    os.chown(state, SERVICE, SERVICE)
    state.chmod(0o2770)
    (stack.home / "filterd.toml").write_text(f'# state = "/elsewhere"\nstate = "{state}"\n')
    teach = scripts / "teach"
    teach.write_text(teach.read_text().replace("/etc/filterd", str(stack.home)))
    conf = stack.snippet("dovecot/imapsieve/97-filterd-imapsieve.conf")
    conf = conf.replace("mail_access_groups = filterd", f"mail_access_groups = {SERVICE}")
    stack.dovecot_conf = conf.replace(f"{stack.home}/dovecot/filterd", str(scripts))
    with stack:
        guide = (CONFIG.parent / "docs/learning.md").read_text()
        assert "\nsievec -c /etc/dovecot/dovecot.conf /etc/dovecot/filterd" in guide
        stack.run("sievec", "-c", stack.dovecot_config, scripts)
        yield stack, Filterd(state)
        assert "Error" not in stack.log()


def labels_of_alice(filterd):
    return [row["label"] for row in filterd.json("history", "-u", ALICE)]


def test_the_imapsieve_scripts(imapsieve):
    stack, filterd = imapsieve
    upload(stack, "INBOX", [newsletter(0)])
    for source, target, label in (
        ("INBOX", "Junk", "spam"),
        ("Junk", "INBOX", "ham"),
        ("INBOX", "Junk", "spam"),
        ("Junk", "Trash", "spam"),
        ("Trash", "Junk", "spam"),
        ("Junk", "Gel&APY-schte", "spam"),
    ):
        move_all(stack, source, target)
        filterd("learn", "--sync")
        assert labels_of_alice(filterd) == [label]
    assert (
        "Forgot tokens from 1 "
        in filterd("learn", "-u", ALICE, "--forget", stdin=newsletter(0)).out
    )


def test_lessons_wait_for_the_daemon_and_keep_their_order(imapsieve):
    stack, filterd = imapsieve
    lessons = filterd.state / "lessons"
    upload(stack, "INBOX", map(newsletter, range(30)))
    move_all(stack, "INBOX", "Junk")
    move_all(stack, "Junk", "INBOX")
    assert len(os.listdir(lessons)) == 60
    (lessons / "0.0.spam").write_text(f"{ALICE}\n")
    with Daemon(filterd.state, doors=("spamd",), wrapper=as_account(SERVICE, SERVICE)) as daemon:
        for label in "ham", "spam":
            wait_until(
                lambda: os.listdir(lessons) == ["0.0.spam.failed"], 60, lambda: daemon.output
            )
            assert labels_of_alice(filterd) == [label] * 30
            if label == "ham":
                move_all(stack, "INBOX", "Junk")
        assert "0.0.spam.failed: empty" in daemon.wait_for("learning_failed")["cause"]


def test_a_lesson_outlasts_a_ledger_that_is_away(imapsieve):
    stack, filterd = imapsieve
    upload(stack, "Junk", [spam(0)])
    full = "from filterd.store.ledger import Ledger; Ledger.record = lambda *_: open('/', 'w')"
    assert subprocess.run([*patched(full), *filterd.argv("learn", "--sync")]).returncode
    filterd("learn", "--sync")
    assert labels_of_alice(filterd) == ["spam"]


def test_sort_beside_mbsync(filterd, tmp_path):
    if not shutil.which("mbsync"):
        pytest.skip("needs isync")
    local = tmp_path / "Mail"
    local.mkdir()

    def sync_and_sort(*options):
        sync = ["mbsync", "-q", "-c", tmp_path / "mbsyncrc", "-a"]
        subprocess.run(sync, check=True)
        said = filterd("sort", local, *options).out
        subprocess.run(sync, check=True)
        return said.splitlines()[-1]

    def on_server(folder):
        with stack.imap() as imap:
            imap.select(folder)
            return len(imap.search(None, "UNDELETED")[1][0].split())

    with MailStack() as stack:
        (tmp_path / "mbsyncrc").write_text(
            f"IMAPStore far\nHost 127.0.0.1\nPort {stack.imap_port}\nUser {ALICE}\nPass secret\n"
            "SSLType None\nAuthMechs LOGIN\n\n"
            f"MaildirStore near\nPath {local}/\nInbox {local}/INBOX\nSubFolders Verbatim\n\n"
            "Channel all\nFar :far:\nNear :near:\nPatterns *\nCreate Both\nExpunge Both\n"
            "SyncState *\n"
        )
        upload(stack, "INBOX", map(ham, range(30)), r"\Seen")
        upload(stack, "Junk", map(spam, range(30)))
        upload(stack, "INBOX", [ham(50), spam(50)])
        assert sync_and_sort("--dry-run") == "Would move 1 message(s) to Junk"
        assert (on_server("INBOX"), filterd.json("status")[0]["ham"]) == (32, 0)
        assert sync_and_sort() == "Moved 1 message(s) to Junk"
        assert (on_server("INBOX"), on_server("Junk")) == (31, 31)
        assert sync_and_sort() == "Moved 0 message(s) to Junk"
        assert filterd.json("status")[0]["spam"] == 30

        with stack.imap() as imap:
            imap.select("Junk")
            imap.uid("MOVE", "*", "INBOX")
        assert sync_and_sort() == "Moved 0 message(s) to Junk"
        assert on_server("INBOX") == 32
        [label] = filterd.json("check", "--explain", stdin=spam(50))[0]["labels"]
        assert (label["label"], label["origin"]) == ("ham", "correction")
