"""Asking Postfix and Dovecot about themselves, with their own tools."""

import os
import shutil
import subprocess
from pathlib import Path

from filterd.errors import UnavailableError


def find_tool(name: str) -> str | None:
    path = os.environ.get("PATH", os.defpath)
    return shutil.which(name, path=f"{path}:/usr/sbin:/usr/local/sbin")


def ask(*argv: str) -> str:
    try:
        done = subprocess.run(argv, capture_output=True, text=True, errors="replace", timeout=30)
    except subprocess.TimeoutExpired:
        raise UnavailableError(f"{argv[0]} does not answer") from None
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise UnavailableError(cause)
    return done.stdout


def is_running(pid_file: Path) -> bool:
    try:
        os.kill(int(pid_file.read_text()), 0)
    except PermissionError:
        return True
    except (OSError, ValueError):
        return False
    return True
