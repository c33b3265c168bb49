import os
import stat

import pytest

from filterd.delivery.maildir import deliver

MESSAGE = [b"Subject: Hello\r", memoryview(b"\n\r\nbare\rCR\r\n")]
ALICE, BOB = 60001, 60002
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act for other users")


def home(tmp_path, owner):
    path = tmp_path / str(owner)
    path.mkdir()
    os.chown(path, owner, owner)
    return path


def link(path, target, owner):
    path.symlink_to(target)
    os.lchown(path, owner, owner)


def test_a_message_lands_in_new_with_lf_line_ends(tmp_path):
    path = deliver(tmp_path / "a" / "Maildir", "Entwürfe", MESSAGE)
    assert path.parent == tmp_path / "a/Maildir/.Entw&APw-rfe/new"
    assert path.read_bytes() == b"Subject: Hello\n\nbare\rCR\n"
    assert path.name.endswith(",S=24")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert sorted(os.listdir(tmp_path / "a/Maildir")) == [
        ".Entw&APw-rfe",
        "cur",
        "new",
        "subscriptions",
        "tmp",
    ]


def test_the_file_is_synced_before_it_appears_and_its_directory_after(tmp_path, monkeypatch):
    deliver(tmp_path, None, MESSAGE)
    seen = []

    def fsync(descriptor):
        seen.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), len(os.listdir(tmp_path / "new"))))

    monkeypatch.setattr(os, "fsync", fsync)
    deliver(tmp_path, None, MESSAGE)
    assert seen == [(False, 1), (True, 2)]


def test_a_quota_file_is_kept_up_but_never_made(tmp_path):
    deliver(tmp_path, None, MESSAGE)
    assert not (tmp_path / "maildirsize").exists()
    (tmp_path / "maildirsize").write_text("1000S\n")
    deliver(tmp_path, "Junk", MESSAGE)
    assert (tmp_path / "maildirsize").read_text() == "1000S\n24 1\n"


@pytest.mark.parametrize(
    ("present", "asked", "used"),
    [
        ([".Spam"], "Junk", ".Spam"),
        ([".INBOX.Courrier ind&AOk-sirable"], "Junk", ".INBOX.Courrier ind&AOk-sirable"),
        (["INBOX", "Spam"], "Junk", "Spam"),
        ([".Junk", ".Spam"], "Spam", ".Spam"),
        ([".Spam.2020", ".Archive.Spam"], "Junk", ".Junk"),
        ([".Spam"], "Held", ".Held"),
    ],
)
def test_spam_goes_to_the_junk_folder_that_the_user_has(tmp_path, present, asked, used):
    for name in present:
        (tmp_path / name / "cur").mkdir(parents=True)
    assert deliver(tmp_path, asked, MESSAGE).parent == tmp_path / used / "new"


def test_no_descriptor_is_left_open(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    before = len(os.listdir("/dev/fd"))
    deliver(tmp_path, "Junk", MESSAGE)
    with pytest.raises(OSError):
        deliver(tmp_path / "loop", None, MESSAGE)
    assert len(os.listdir("/dev/fd")) <= before


@as_root
def test_everything_made_belongs_to_the_mailboxs_owner(tmp_path):
    alice = home(tmp_path, ALICE)
    deliver(alice / "Maildir", "Junk", MESSAGE)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in alice.rglob("*")} == {
        (ALICE, ALICE)
    }


@as_root
@pytest.mark.parametrize("victim", [0, BOB])
@pytest.mark.parametrize("name", ["Maildir", "Maildir/tmp", "Maildir/.Junk", "Maildir/.Junk/new"])
def test_a_users_link_cannot_lead_into_anothers_directory(tmp_path, name, victim):
    alice, target = home(tmp_path, ALICE), home(tmp_path, victim)
    (alice / name).parent.mkdir(parents=True, exist_ok=True)
    link(alice / name, target, ALICE)
    link(tmp_path / "roots-link", alice / "Maildir", 0)
    for maildir in alice / "Maildir", tmp_path / "roots-link":
        with pytest.raises(PermissionError):
            deliver(maildir, "Junk", MESSAGE)
    assert os.listdir(target) == []


@as_root
@pytest.mark.parametrize("make_link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["maildirsize", "subscriptions"])
def test_dovecots_files_cannot_be_anothers_file(tmp_path, make_link, name):
    alice = home(tmp_path, ALICE)
    (tmp_path / "roots-file").touch()
    make_link(tmp_path / "roots-file", alice / name)
    deliver(alice, "Junk", MESSAGE)
    assert (tmp_path / "roots-file").read_bytes() == b""


@as_root
def test_a_user_may_link_to_her_own_directories(tmp_path):
    alice = home(tmp_path, ALICE)
    deliver(alice / "mail", "Spam", MESSAGE)
    link(alice / "Maildir", "mail", ALICE)
    link(alice / "mail/.Junk", ".Spam", ALICE)
    deliver(alice / "Maildir", "Junk", MESSAGE)
    assert len(os.listdir(alice / "mail/.Spam/new")) == 2
