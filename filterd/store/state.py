"""The state folder: where its files are, who may write them, and whether a daemon is serving it.

The daemon, root and the mail user all write here. The folder's own mode decides who gets in;
whatever is made inside is open to the folder's group and, if root made it, has the folder's owner.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filterd.errors import StoreError


class State:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.ledger = self.path / "ledger.db"
        self.models = self.path / "model"
        self.tallies = self.path / "tally"
        self.locks = self.path / "locks"

    def create(self) -> None:
        with self.explaining():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            for folder in self.models, self.tallies, self.locks:
                with contextlib.suppress(FileExistsError):
                    folder.mkdir()
                    descriptor = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
                    self._share(descriptor, 0o2770)
                    os.close(descriptor)

    def has_ledger(self) -> bool:
        with self.explaining():
            return self.ledger.exists()

    def open(self, path: Path, flags: int = os.O_RDWR) -> int:
        """A descriptor of a file in the state, made if it is missing. Raises OSError."""
        # Root must not be led elsewhere by a link that a lesser account has planted.
        folder = os.open(path.parent, os.O_DIRECTORY | os.O_NOFOLLOW * (path.parent != self.path))
        try:
            with contextlib.suppress(FileNotFoundError):
                return os.open(path.name, flags | os.O_NOFOLLOW, dir_fd=folder)
            try:
                descriptor = os.open(path.name, flags | os.O_CREAT | os.O_EXCL, dir_fd=folder)
            except FileExistsError:
                return os.open(path.name, flags | os.O_NOFOLLOW, dir_fd=folder)
            self._share(descriptor, 0o660)
            return descriptor
        finally:
            os.close(folder)

    def write(self, path: Path, data: bytes, durable: bool = False) -> None:
        """Replace a file whole, so that a reader sees the old content or the new."""
        scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
        with self.explaining():
            try:
                with open(self.open(scratch, os.O_WRONLY), "wb") as file:
                    file.write(data)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                scratch.replace(path)
            finally:
                scratch.unlink(missing_ok=True)

    def _share(self, descriptor: int, mode: int) -> None:
        owner = self.path.stat()
        # Each is refused in some sandboxes, where the folder's setgid bit does the same job.
        with contextlib.suppress(PermissionError):
            os.fchown(descriptor, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, mode)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        """Turns an OSError into a StoreError with a cure."""
        try:
            yield
        except PermissionError as error:
            raise StoreError(
                f"user id {os.geteuid()} may not write in the state {self.path} "
                f"({error.filename}); run as its owner or as root, or add this user to its group"
            ) from error
        except OSError as error:
            raise StoreError(
                f"cannot write in the state {self.path}: {error.strerror}; "
                "check that it is a folder on a writable disk with room"
            ) from error

    @contextlib.contextmanager
    def lock(self, name: str) -> Iterator[None]:
        """Waits for other holders on this machine. A killed process lets go."""
        with self.explaining():
            descriptor = self.open(self.locks / name)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def daemon_lock(self) -> Iterator[None]:
        """Held while serving. Several daemons may serve one state."""
        self.create()
        with self.explaining():
            descriptor = self.open(self.locks / "daemon")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield
        finally:
            os.close(descriptor)

    def daemon_is_running(self) -> bool:
        try:
            # Callers take turns, or two that asked at once would take each other for the daemon.
            with self.lock("daemon-query"), open(self.locks / "daemon", "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except (OSError, StoreError):
            pass
        return False

    def write_daemon_info(self, info: Mapping[str, object]) -> None:
        self.write(self.path / "daemon.json", json.dumps(info).encode())

    def daemon_info(self) -> dict[str, Any] | None:
        """What the running daemon says of itself, or None if none runs."""
        if not self.daemon_is_running():
            return None
        try:
            return dict(json.loads((self.path / "daemon.json").read_bytes()))
        except (OSError, ValueError):
            return {}
