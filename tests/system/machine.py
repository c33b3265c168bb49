"""Debian 13 under a live systemd, with no network. What is written in it is thrown away."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support.mailstack import wait_for

DEBIAN13 = Path(__file__).with_name("debian13")
ROOT = Path(os.environ.get("DEBIAN13", "/var/tmp/filterd-debian13"))
# It gets a cgroup and a /run of its own, so that this machine need not run systemd.
_BOOT = """
mount -t tmpfs tmpfs /run
mount -t cgroup2 none /sys/fs/cgroup 2>/dev/null || true
mkdir -p /sys/fs/cgroup/$2 && echo $$ >/sys/fs/cgroup/$2/cgroup.procs
mount -t overlay overlay -o lowerdir=$1,upperdir=$0/upper,workdir=$0/work $0/root
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --quiet --boot --register=no --keep-unit \
    --private-network --console=pipe --machine=$2 --hostname=mx.example.test -D $0/root
"""


def _children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


class Machine:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="filterd-machine-", dir="/var/tmp"))
        for name in "upper", "work", "root":
            (self.home / name).mkdir()

    def __enter__(self):
        self.boot()
        return self

    def __exit__(self, *_):
        self.halt()
        shutil.rmtree(self.home)

    def boot(self):
        command = [
            "unshare",
            "--mount",
            "sh",
            "-ec",
            _BOOT,
            self.home,
            ROOT,
            self.home.name.replace("_", "x"),
        ]
        with open(self.home / "console", "ab") as log:
            self._nspawn = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)

        def init():
            assert self._nspawn.poll() is None, (self.home / "console").read_text()
            for child in _children(self._nspawn.pid):
                if Path(f"/proc/{child}/root/run/systemd/private").exists():
                    return child
            return None

        self._init = wait_for(init, 60)
        self("systemctl is-system-running --wait", exits=None)

    def halt(self):
        self._nspawn.send_signal(signal.SIGTERM)
        self._nspawn.communicate(timeout=200)

    def start(self, script):
        enter = ["nsenter", "--target", self._init, "--all", "--wdns=/root"]
        variables = ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "LANG=C.UTF-8"]
        return subprocess.Popen(
            [*enter, "env", "-i", *variables, "bash", "-ec", script],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def __call__(self, script, exits=0):
        """What the script prints. `exits=None` accepts any status."""
        output = (process := self.start(script)).communicate(timeout=600)[0]
        if exits not in (None, process.returncode):
            raise AssertionError(f"{script}: {process.returncode}\n{output}\n{self.log()[-1500:]}")
        return output

    def path(self, name):
        return Path(f"/proc/{self._init}/root{name}")

    def log(self):
        return self("journalctl --sync; journalctl --no-pager -o cat", exits=None)
