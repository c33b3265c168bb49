import os
import re
import shutil
import subprocess

import pytest

from tests.support.cli import BIN
from tests.support.mail import ham, spam, write_folder
from tests.support.maildirs import Maildir

FROM = b"From someone@example.org Tue Mar  3 10:00:00 2026\n"
SCRIPT = [
    "--spam --no-sync -L --showdots spam --ham Maildir",
    "--spam spam missing",
    "--ham --mbox box --max-size 0",
    "--ham -u nobody --dir Maildir/.Other/{cur,new}",
    "--ham",
    "--spam empty",
    "--spam --max-size=100 spam/*.eml",
    "-f list",
    "--forget spam/00000.eml",
    "spam --spam",
    "--bogus",
    "--sync -q --spam Maildir",
]


def run(program, line, home):
    environment = {"HOME": str(home), "FILTERD_CONFIG": os.devnull, "PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        [*program, *line.split()], input=spam(1), cwd=home, env=environment, capture_output=True
    )
    assert b"Traceback" not in done.stderr
    return done


def test_it_answers_as_sa_learn_does(tmp_path):
    if not shutil.which("sa-learn"):
        pytest.skip("needs SpamAssassin's sa-learn")
    write_folder(tmp_path / "spam", map(spam, range(3)))
    write_folder(tmp_path / "more", [spam(7)])
    maildir = Maildir(tmp_path / "Maildir")
    for number, (folder, flags) in enumerate([("", "S"), ("", None), ("", "T"), ("Other", "")]):
        maildir.add(ham(number), folder, flags)
    (tmp_path / "box").write_bytes(b"".join(FROM + ham(n) + b"\n" for n in (10, 11)))
    (tmp_path / "empty").mkdir()
    (tmp_path / "list").write_text("spam::more\n\nham:mbox:box\n")
    # Its thousands of rules take a second to load, and the learner needs none of them.
    rules = tmp_path / "rules"
    rules.mkdir()
    for name in "10_default_prefs.cf", "23_bayes.cf":
        shutil.copy(f"/usr/share/spamassassin/{name}", rules)

    def transcript(*program):
        lines = [(line, run(program, line, tmp_path)) for line in SCRIPT]
        magic = run(program, "--dump magic", tmp_path).stdout.decode().splitlines()
        return (
            [
                (line, done.returncode, re.findall(rb".* tokens from .*", done.stdout))
                for line, done in lines
            ],
            magic[:3],
            [line[38:] for line in magic],
        )

    assert transcript(BIN / "filterd-learn") == transcript("sa-learn", "-C", rules)


@pytest.mark.parametrize(
    ("line", "status", "cure"),
    [
        ("--backup", 64, "filterd backup"),
        ("--restore dump.txt", 64, "filterd restore"),
        ("--clear", 64, "filterd undo"),
        ("--dump data", 64, "--dump magic"),
        ("--dump magic", 66, "no ledger"),
        ("--dbpath bayes --spam", 64, "--state"),
    ],
)
def test_what_has_no_meaning_here_is_refused_with_what_to_use(tmp_path, line, status, cure):
    done = run([BIN / "filterd-learn"], line, tmp_path)
    assert (done.returncode, cure in done.stderr.decode()) == (status, True)
