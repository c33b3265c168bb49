import os
import shutil
import subprocess

import pytest

from tests.support import mail
from tests.support.cli import BIN
from tests.support.mailstack import ALICE, PASSWORD


@pytest.mark.skipif(not shutil.which("fetchmail"), reason="needs fetchmail")
def test_the_servers_copy_goes_only_once_ours_is_filed(new_stack, trained, tmp_path):
    stack = new_stack()
    stack.send(mail.ham())
    stack.send(mail.spam())
    stack.settle()
    account = f'port {stack.imap_port} user "{ALICE}" password "{PASSWORD}" sslproto ""'
    recipe = stack.snippet("fetchmail/fetchmailrc").replace("imap.example.org", "127.0.0.1")
    (tmp_path / ".fetchmailrc").write_text(recipe.replace('user "alice" ssl', account))
    (tmp_path / ".fetchmailrc").chmod(0o600)
    environment = os.environ | {
        "HOME": str(tmp_path),
        "FETCHMAILHOME": str(tmp_path),
        "FILTERD_STATE": str(trained),
        "PATH": f"{BIN}:{os.environ['PATH']}",
    }

    def fetch():
        command = ["fetchmail", "-f", tmp_path / ".fetchmailrc", "--pidfile", tmp_path / "pid"]
        subprocess.run(command, env=environment, timeout=60)

    (tmp_path / "Maildir").touch()
    fetch()
    assert len(stack.mail()) == 2
    (tmp_path / "Maildir").unlink()
    fetch()
    assert stack.mail() == []
    (ham,), (spam,) = tmp_path.glob("Maildir/new/*"), tmp_path.glob("Maildir/.Junk/new/*")
    assert ham.read_bytes().endswith(mail.ham()) and spam.read_bytes().endswith(mail.spam())
