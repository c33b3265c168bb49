"""What learning and sorting need of a mailbox, whatever holds it."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

from filterd.errors import FilterdError
from filterd.mailbox.folders import Role

OnProblem = Callable[[FilterdError], None]


class Folder(NamedTuple):
    name: str  # Decoded, with "/" between levels.
    role: Role
    location: str
    id: int  # Outlives a renaming.


class Item(NamedTuple):
    """A message in a folder, as its listing shows it."""

    location: str
    name: str  # Outlives a change of flags.
    version: int  # Changes if another copy takes its name.
    flags: str  # Maildir's letters.
    has_junk_keyword: bool = False

    @property
    def is_read(self) -> bool:
        return "S" in self.flags

    @property
    def is_endorsed(self) -> bool:
        """Answered or flagged."""
        return "R" in self.flags or "F" in self.flags


class Fetched(NamedTuple):
    raw: bytes
    arrived: int
    placed: int  # When it came into this folder.
    copy: int  # The same after a move, but not for a copy put back from a backup.


class Mailbox(Protocol):
    """A fault in part of a mailbox goes to `on_problem`, and the rest is still read."""

    owner: str

    @property
    def location(self) -> str: ...

    def folders(self, on_problem: OnProblem) -> list[Folder]: ...

    def items(self, folder: Folder, on_problem: OnProblem) -> list[Item]:
        """Less those marked deleted."""

    def cursor(self, folders: Sequence[Folder]) -> Hashable:
        """Cheap, and no longer the same once a folder is added or one of these has changed."""

    def fetch(self, item: Item) -> Fetched:
        """Raises OSError, which is FileNotFoundError if it has moved on, and InputError."""

    def move_to_junk(self, item: Item, folders: Sequence[Folder]) -> bool:
        """False if its owner got to it first. Raises OSError."""
