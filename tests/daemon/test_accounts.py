"""The daemon and those who teach it, each under an account of its own as the units set them up."""

import os
import pwd
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import mail
from tests.support.cli import BIN, Filterd
from tests.support.daemon import Daemon, as_account, patched, send

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="needs root and setpriv"
)


def test_root_and_the_mail_user_learn_into_the_state_of_the_daemon(hop):
    service, postman, stranger = 61001, 61002, 61003
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, 0o755)
        state = Path(home, "state")
        state.mkdir()
        os.chown(state, service, service)
        state.chmod(0o2770)
        filterd, (ham, spam) = Filterd(state), mail.write_training_mail(Path(home), 25)

        def learn(wrapper, *arguments):
            argv = [*wrapper, *filterd.argv("learn", "--no-sync", *arguments)]
            return subprocess.run(argv, capture_output=True, text=True, umask=0o077)

        assert learn([], "--ham", ham).returncode == 0
        assert learn(as_account(postman, service), "--spam", spam).returncode == 0
        refused = learn(as_account(stranger, stranger), "--ham", spam)
        assert refused.returncode and "add this user to its group" in refused.stderr

        with Daemon(state, "--relay", hop.url, wrapper=as_account(service, service)) as daemon:
            daemon.wait_for("refitted", ham=25, spam=25)
            send(daemon.port(), mail.spam())
            assert daemon.wait_for("message")["verdict"] == "spam"


@pytest.mark.parametrize("command", ["restore", "learn"])
@pytest.mark.parametrize("is_missing", [True, False])
def test_a_state_that_root_makes_is_the_services(filterd, trained, hop, command, is_missing):
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chmod(home, 0o755)
        state, other, config, backup = (Path(home, n) for n in ("state", "other", "toml", "backup"))
        config.write_text(f'state = "{state}"\n')
        filterd("backup", backup)
        if not is_missing:
            state.mkdir()
        installed = patched(
            "import filterd.config as c; "
            f"c.SYSTEM_CONFIG, c.SERVICE_ACCOUNT = c.Path('{config}'), 'nobody'"
        )
        for folder in state, other:
            argv = Filterd(folder).argv(command, backup if command == "restore" else "--sync")
            subprocess.run([*installed, *argv], check=True)
        assert (state.stat().st_mode & 0o7777, other.stat().st_uid) == (0o2770, 0)
        assert {path.stat().st_uid for path in (state, *state.rglob("*"))} == {nobody.pw_uid}
        with Daemon(
            state, "--relay", hop.url, wrapper=as_account(nobody.pw_uid, nobody.pw_gid)
        ) as daemon:
            send(daemon.port(), mail.spam())
            assert daemon.wait_for("message")["verdict"] == (
                "spam" if command == "restore" else "unscored"
            )


def test_the_user_unit_sorts_beside_a_system_config():
    user = 61004
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, user, user)
        config, service = Path(home, "system.toml"), Path(home, "service")
        service.mkdir(mode=0o700)
        config.write_text(f'state = "{service}"\n')
        Path(home, "Maildir/cur").mkdir(parents=True)
        installed = patched(f"import filterd.config as c; c.SYSTEM_CONFIG = c.Path('{config}')")

        def run(*argv, **environment):
            argv = [*as_account(user, user), *argv]
            subprocess.run(argv, env=outside | environment, check=True)

        outside = {"HOME": home, "PATH": os.defpath, "PYTHONPATH": str(ROOT)}
        unit = (ROOT / "systemd/user/filterd-sort.service").read_text()
        unit = unit.replace("%E", "%h/.config").replace("%h", home)
        inside = dict(re.findall(r"(?m)^Environment=(\w+)=(.*)", unit))
        for line in re.findall(r"(?m)^ExecStartPre=-?(.*)", unit):
            run(*line.split())
        run(*installed, BIN / "filterd", "sort", inside["MAILDIR"], **inside)
        assert Path(home, ".local/state/filterd/ledger.db").exists()
        run(*installed, BIN / "filterd", "backup", f"{home}/backup")  # By hand, the same state.
