"""Maildirs as mail servers and mail programs leave them."""

import itertools
import os
import time

_numbers = itertools.count()
DAY = 86_400


def stamped(message, spam):
    """As filterd delivers it."""
    flag = "X-Spam-Flag: YES\n" * spam
    status = "Yes, score=8.0" if spam else "No, score=1.0"
    stamp = f"X-Spam-Checker-Version: filterd 0.1.0\n{flag}X-Spam-Status: {status} required=5.0\n"
    return stamp.encode() + message


class Maildir:
    """`prefix` is "." for Maildir++, and "" for a folder a directory."""

    def __init__(self, root, prefix="."):
        self.root, self.prefix = root, prefix
        self.folder("")

    def folder(self, name):
        path = self.root / f"{self.prefix}{name}" if name else self.root
        for place in "cur", "new", "tmp":
            (path / place).mkdir(parents=True, exist_ok=True)
        return path

    def add(self, message, folder="", flags="S", days_old=0):
        """`flags=None` leaves it in new."""
        name = f"1700000000.M{next(_numbers):07}P1.host"
        path = self.folder(folder) / (f"new/{name}" if flags is None else f"cur/{name}:2,{flags}")
        path.write_bytes(message)
        os.utime(path, (time.time() - days_old * DAY,) * 2)
        return path

    def move(self, path, folder):
        return path.rename(self.folder(folder) / path.parent.name / path.name)

    def flag(self, path, flags):
        return path.rename(path.parents[1] / "cur" / f"{path.name.partition(':')[0]}:2,{flags}")

    def files(self, folder=""):
        return sorted(self.folder(folder).glob("[cn]*/*"))

    def snapshot(self):
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in self.root.rglob("*")
        }
