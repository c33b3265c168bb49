"""filterd sort"""

import contextlib
import sys
from collections.abc import Callable

import click

from filterd.admin.backup import rehearsal
from filterd.admin.labels import LearnRequest, LearnRun
from filterd.admin.status import setback_text
from filterd.classifier.labels import MINIMUM
from filterd.cli.common import safe, settings_loader, user_option, warn, with_settings
from filterd.config import Settings
from filterd.learning.sorting import sort_mailbox
from filterd.mailbox.interface import Mailbox
from filterd.store.connection import Store, open_store


@click.command("sort")
@click.argument("maildir")
@user_option
@click.option(
    "--follow", "following", is_flag=True, help="Keep running, and sort mail as it comes."
)
@click.option("--dry-run", is_flag=True, help="List what would move; change nothing.")
@with_settings
def command(settings: Settings, maildir: str, user: str, following: bool, dry_run: bool) -> None:
    """Learn from a Maildir, and move its new spam to Junk.

    For mbsync and offlineimap. Only unread mail moves, once, and not a byte of it changes.
    """
    dry_run = dry_run or settings.on_trial
    if following and dry_run:
        raise click.UsageError("--dry-run, or a trial under header_prefix, cannot --follow")

    def sort(
        settings: Settings, store: Store, mailbox: Mailbox, on_progress: Callable[[], object]
    ) -> int:
        count = 0
        for move in sort_mailbox(store, settings, mailbox, dry_run, warn, on_progress):
            click.echo(safe(f"{move.score:.1f}  {move.path}  {move.sender}  {move.subject[:80]}"))
            count += 1
        return count

    with (
        rehearsal(settings) if dry_run else contextlib.nullcontext(settings) as working,
        open_store(working) as store,
    ):
        run = LearnRun(store, working, LearnRequest([], [maildir], user, sync=True), warn)
        run.carry_out(f"sort {maildir}")
        moved = sum(sort(working, store, scan.mailbox, lambda: None) for scan in run.scans)
        if not (site := store.models.live_site()) or not site.model:
            warn(f"nothing moves until it has learned {MINIMUM} ham and {MINIMUM} spam")
        if count := sum(scan.total("housekeeping") for scan in run.scans):
            warn(
                f"{count} moved message(s) look like a slip or a restore, and teach nothing; "
                "if you meant it, move them back and then 20 at a time, or use `filterd learn`"
            )
        if site and site.setback:
            warn(setback_text(site))
    click.echo(f"{'Would move' if dry_run else 'Moved'} {moved} message(s) to Junk")
    if not following:
        sys.exit(run.exit_code)
    from filterd.daemon.learning import follow
    from filterd.learning.learner import Assignment

    follow(settings_loader(), lambda _: Assignment([maildir], user, sort))
