"""The table that `learn --maildir` prints: each folder, the label that it gets, and counts."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from filterd.cli.common import safe, warn
from filterd.learning.evidence import GRACE
from filterd.learning.scan import ScanReport
from filterd.mailbox.files import EncryptedError
from filterd.mailbox.folders import Role
from filterd.store.tally import DAY

MAILBOXES_SHOWN = 20
_ALWAYS = ("messages", "labelled")
_IF_ANY = {
    "corrected": "moved between Junk and a ham folder by its owner",
    "unread": "learned as ham once it has been read",
    "waiting": f"put there by filterd under {GRACE // DAY} days ago, or has a Junk keyword",
    "unsure": "put there by filterd on a close call, or junked though its sender sends ham",
    "flagged": "called spam by filterd, with no sign that it was ever filed in Junk",
    "encrypted": "cannot be read",
    "skipped": "unreadable, not mail, or a GTUBE test",
}


def show_folders(reports: Sequence[ScanReport]) -> None:
    rows: dict[tuple[str, str, str], Counter[str]] = defaultdict(Counter)
    is_summed = len(reports) > MAILBOXES_SHOWN
    for report in reports:
        for folder in report.folders:
            label = (
                "spam" if folder.role is Role.JUNK else "ham" if folder.role.holds_ham else "none"
            )
            if is_summed:
                rows[f"{len(reports)} users", f"({folder.role})", label].update(folder.counts)
            else:
                rows[report.mailbox.owner or "(site)", folder.name, label].update(folder.counts)
    if not rows:
        return
    extras = [name for name in _IF_ANY if any(counts[name] for counts in rows.values())]
    table = Table("user", "folder", "label", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in (*_ALWAYS, *extras):
        table.add_column(name, justify="right")
    for names, counts in rows.items():
        table.add_row(*map(safe, names), *(str(counts[name]) for name in (*_ALWAYS, *extras)))
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = 500
    console.print(table)
    for name in extras:
        console.print(f"{name}: {_IF_ANY[name]}", style="dim")
    if "encrypted" in extras:
        warn(f"some messages were skipped: they are {EncryptedError()}")
