"""Opening directories that a mailbox's owner controls, without being led into someone else's."""

import contextlib
import errno
import os
import stat
from pathlib import PurePath

# With O_PATH, a directory on the way need only be searchable.
_DIRECTORY = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LINKS = 8


def open_directory(path: PurePath, start: int | None = None, *, create: bool = False) -> int:
    """A descriptor for `path`, which is relative to the descriptor `start`.

    A symbolic link is followed only if it belongs to root, to us, or to the owner of what it
    leads to. A directory that `create` makes goes to its parent's owner. Raises OSError.
    """
    return _walk(path, start, create, _MAX_LINKS)


def give(descriptor: int, owner: os.stat_result) -> None:
    """Hand what we have just made to the owner of something else."""
    if owner.st_uid != os.geteuid():
        os.fchown(descriptor, owner.st_uid, owner.st_gid)


def sync(directory: int) -> None:
    descriptor = os.open(".", os.O_RDONLY, dir_fd=directory)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _walk(path: PurePath, start: int | None, create: bool, links: int) -> int:
    first, *rest = path.parts or (".",)
    current = _enter(first, start, create, links)
    for name in rest:
        parent = current
        try:
            current = _enter(name, parent, create, links)
        finally:
            os.close(parent)
    return current


def _enter(name: str, parent: int | None, create: bool, links: int) -> int:
    try:
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except FileNotFoundError:
        if not create:
            raise
        _make(name, parent)
        return os.open(name, _DIRECTORY, dir_fd=parent)
    except OSError:
        link = os.lstat(name, dir_fd=parent)
        if not stat.S_ISLNK(link.st_mode) or not links:
            raise
    target = _walk(PurePath(os.readlink(name, dir_fd=parent)), parent, False, links - 1)
    if link.st_uid not in (0, os.geteuid(), os.fstat(target).st_uid):
        os.close(target)
        raise PermissionError(errno.EACCES, "Symbolic link into another user's directory", name)
    return target


def _make(name: str, parent: int | None) -> None:
    with contextlib.ExitStack() as opened:
        try:
            os.mkdir(name, 0o700, dir_fd=parent)
        except FileExistsError:
            return  # Another delivery was first.
        made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        opened.callback(os.close, made)
        above = os.open("..", _DIRECTORY, dir_fd=made)
        opened.callback(os.close, above)
        # In a shared parent, such as /tmp, an ordinary user keeps what she makes.
        with contextlib.suppress(PermissionError):
            if (owner := os.fstat(above)).st_uid:
                give(made, owner)
            sync(above)
