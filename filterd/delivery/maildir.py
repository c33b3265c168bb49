"""Writing one message into a Maildir: whole and on disk, or not at all."""

import contextlib
import os
import re
import stat
import time
from pathlib import Path, PurePath

from filterd.delivery.directories import give, open_directory, sync
from filterd.delivery.lines import Chunks, as_file
from filterd.mail.maildir import folder_path, inbox_path

_HOST = re.sub(r"[^A-Za-z0-9.-]", "_", os.uname().nodename)


def deliver(maildir: Path, folder: str | None, chunks: Chunks, *, create: bool = True) -> Path:
    """File the message in `folder`, or in the Inbox, with LF line ends. Raises OSError.

    A missing folder is made; a missing `maildir`, only with `create`. The file belongs to the
    Maildir's owner.
    """
    with contextlib.ExitStack() as opened:

        def enter(path: PurePath, start: int | None, create: bool = True) -> int:
            descriptor = open_directory(path, start, create=create)
            opened.callback(os.close, descriptor)
            return descriptor

        def enter_folder(directory: int) -> list[int]:
            return [enter(PurePath(name), directory) for name in ("tmp", "cur", "new")]

        root = enter(maildir, None, create)
        owner = os.fstat(root)
        if (inbox := inbox_path(maildir)) == maildir:
            tmp, _, new = enter_folder(root)
        place = folder_path(maildir, folder) if folder else inbox
        if place != maildir:
            tmp, _, new = enter_folder(enter(place.relative_to(maildir), root))
        name, size = _write(chunks, tmp, new, owner)
        with contextlib.suppress(OSError):  # The message is safe, and the count is only a cache.
            _count_in_quota(root, owner, size)
        return place / "new" / name


def _write(chunks: Chunks, tmp: int, new: int, owner: os.stat_result) -> tuple[str, int]:
    seconds, micros = divmod(time.time_ns() // 1000, 1_000_000)
    name = f"{seconds}.M{micros}P{os.getpid()}R{os.urandom(6).hex()}.{_HOST}"
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=tmp)
    where = tmp
    try:
        with open(descriptor, "wb") as file:
            give(descriptor, owner)
            size = sum(map(file.write, as_file(chunks)))
            file.flush()
            os.fsync(descriptor)
        os.rename(name, final := f"{name},S={size}", src_dir_fd=tmp, dst_dir_fd=new)
        name, where = final, new
        sync(new)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=where)
        raise
    return name, size


def _count_in_quota(root: int, owner: os.stat_result, size: int) -> None:
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
    descriptor = os.open("maildirsize", flags, dir_fd=root)
    try:
        found = os.fstat(descriptor)
        if stat.S_ISREG(found.st_mode) and found.st_uid == owner.st_uid:
            os.write(descriptor, b"%d 1\n" % size)
    finally:
        os.close(descriptor)
