"""Maildirs as they lie on disk: Maildir++, Dovecot's LAYOUT=fs, mbsync's and offlineimap's."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from filterd.errors import ConfigError
from filterd.mailbox.folders import Role, decode_name, encode_name, role_of
from filterd.message.address import Identity

_PLACEHOLDER = re.compile(r"\{(user|domain)\}")
_INBOX_NAMES = ("INBOX", "Inbox")


class Folder(NamedTuple):
    name: str  # Decoded, with "/" between levels.
    path: Path


class MaildirFile(NamedTuple):
    path: str
    unique: str  # The part of the name that outlives a change of flags.
    flags: str

    @property
    def is_read(self) -> bool:
        return "S" in self.flags


def is_maildir(path: str | Path) -> bool:
    """Copying can drop empty folders, but anyone may call a folder "new"."""
    cur, new, tmp = (os.path.isdir(f"{path}/{part}") for part in ("cur", "new", "tmp"))
    return cur or (new and tmp)


def list_folders(root: Path, on_error: Callable[[OSError], None], user: str = "") -> list[Folder]:
    """Every folder of a mailbox, by name. Links are aliases, or lead to someone else's mail."""
    is_named_for_user = str(Identity.parse(root.name)) in (user, Identity.parse(user).user)
    base = root if is_named_for_user else _top_of_mailbox(root)
    folders = []
    for path, inside, _ in os.walk(root, onerror=on_error):
        if "cur" in inside or "new" in inside:
            levels = re.split(r"[./]", os.path.relpath(path, base))
            name = "/".join(decode_name(level) for level in levels if level)
            folders.append(Folder(name or "INBOX", Path(path)))
            inside[:] = [child for child in inside if child not in ("cur", "new", "tmp")]
    return sorted(folders, key=lambda folder: (folder.name.upper() != "INBOX", folder.name))


def list_files(folder: str | Path) -> Iterator[MaildirFile]:
    """A folder's messages, less those marked deleted. Raises OSError."""
    # Mail moves from new to cur, so in this order none slips past.
    for place in "new", "cur":
        try:
            entries = os.scandir(os.path.join(folder, place))
        except FileNotFoundError:
            continue
        with entries:
            for entry in entries:
                unique, _, flags = entry.name.partition(":2,")
                if "T" not in flags and entry.name[0] != "." and entry.is_file():
                    yield MaildirFile(entry.path, unique, flags)


def junk_keywords(folder: Path) -> frozenset[str]:
    """The flag letters that stand for a Junk keyword in this folder."""
    try:
        table = (folder / "dovecot-keywords").read_bytes()
    except FileNotFoundError:
        return frozenset()
    numbers = re.findall(rb"(?im)^(\d\d?) \$?junk\r?$", table)
    return frozenset(chr(ord("a") + int(number)) for number in numbers)


def folder_path(maildir: Path, name: str) -> Path:
    """Where the folder `name` is, or would be made, in this mailbox's layout."""
    levels = [encode_name(level) for level in re.split(r"[./]", name)]
    dotted, nested = maildir / f".{'.'.join(levels)}", maildir.joinpath(*levels)
    for path in dotted, nested:
        if path.is_dir():
            return path
    siblings = os.listdir(maildir) if maildir.is_dir() else []
    is_nested = any(not child.startswith(".") and is_maildir(maildir / child) for child in siblings)
    return nested if is_nested else dotted


def _top_of_mailbox(path: Path) -> Path:
    """Given a Junk folder alone, its mail must not pass for an Inbox's."""
    while path != path.parent and all(os.path.isdir(path.parent / part) for part in ("cur", "new")):
        path = path.parent
    return path.parent if _is_special(path) else path


def _is_special(folder: Path) -> bool:
    return role_of(decode_name(folder.name)) not in (Role.INBOX, Role.OWN, Role.IGNORED)


def inbox_path(maildir: Path) -> Path:
    """mbsync and offlineimap keep the Inbox beside the other folders, not above them."""
    beside = (maildir / name for name in _INBOX_NAMES if is_maildir(maildir / name))
    return maildir if is_maildir(maildir) else next(beside, maildir)


def _whole_mailbox(path: Path) -> Path:
    """Given such an Inbox, the folder that holds it and its Junk."""
    with contextlib.suppress(OSError):
        if path.name in _INBOX_NAMES and (
            (path / ".uidvalidity").exists()
            or any(_is_special(other) and is_maildir(other) for other in path.parent.iterdir())
        ):
            return path.parent
    return path


class MaildirTemplate:
    """A Maildir path that may hold {user} and {domain}, and so stand for a whole server."""

    def __init__(self, text: str) -> None:
        self._path = Path(os.path.abspath(os.path.expanduser(text)))
        if unknown := re.search(r"\{\w*\}|%[nud]\b", _PLACEHOLDER.sub("", text)):
            raise ConfigError(
                f"{text}: {unknown[0]} stands for nothing; use {{user}} or {{domain}}"
            )
        self.is_shared = not _PLACEHOLDER.search(text)
        if self.is_shared:
            self._path = _whole_mailbox(self._path)

    def __str__(self) -> str:
        return str(self._path)

    def locate(self, recipient: str) -> Path | None:
        """The recipient's mailbox, if there is one. A stranger's text never leaves the root."""
        values = Identity.parse(recipient)._asdict()
        for name in _PLACEHOLDER.findall(str(self._path)):
            if not re.fullmatch(r"[^./\x00-\x1f][^/\x00-\x1f]*", values[name]):
                return None
        path = Path()
        for part in self._path.parts:
            filled = _PLACEHOLDER.sub(lambda found: values[found[1]], part)
            path = path / part if filled == part else _in_any_case(path, filled)
        return path if self.is_shared or os.path.isdir(path) else None

    def mailboxes(self, on_error: Callable[[OSError], None]) -> list[tuple[str, Path]]:
        """Each mailbox on disk with its user, who is "" when the path names none."""
        if self.is_shared:
            return [("", self._path)]
        found: list[tuple[Path, dict[str, str]]] = [(Path(), {})]
        for part in self._path.parts:
            found = [
                (path / name, values | more)
                for path, values in found
                for name, more in _matches(path, part, on_error)
            ]
        return [(_user(values), path) for path, values in found if _may_exist(path)]


def _in_any_case(parent: Path, name: str) -> Path:
    if not os.path.lexists(parent / name) and os.access(parent, os.R_OK) and parent.is_dir():
        name = next((n for n in os.listdir(parent) if n.lower() == name.lower()), name)
    return parent / name


def _matches(
    parent: Path, part: str, on_error: Callable[[OSError], None]
) -> Iterator[tuple[str, dict[str, str]]]:
    fields = _PLACEHOLDER.findall(part)
    if not fields:
        yield part, {}
        return
    pattern = re.compile("([^.].*)".join(map(re.escape, _PLACEHOLDER.split(part)[::2])))
    try:
        names = sorted(os.listdir(parent))
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        on_error(error)
        return
    for name in names:
        if name != "lost+found" and (match := pattern.fullmatch(name)):
            yield name, dict(zip(fields, match.groups(), strict=True))


def _user(values: dict[str, str]) -> str:
    if "user" not in values:
        return ""
    return str(Identity.parse("@".join(values[n] for n in ("user", "domain") if n in values)))


def _may_exist(path: Path) -> bool:
    try:
        return path.is_dir()
    except PermissionError:
        return True  # Whoever reads it will say that it is closed.
