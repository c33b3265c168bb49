"""One learn run, as `filterd learn` and `filterd-learn` both carry it out and report it."""

import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from filterd.classifier.votes import MINIMUM
from filterd.cli.common import Problems, warn
from filterd.cli.following import follow
from filterd.cli.progress import Progress, progress_bar
from filterd.config import Settings
from filterd.errors import UnreadableError
from filterd.filter.rules import Rules
from filterd.learning.bulk import Labelled, lessons_from
from filterd.learning.maildirs import find_mailboxes, scan_mailbox
from filterd.learning.refit import live_site, refit
from filterd.learning.scan import ScanReport
from filterd.learning.teaching import owner_named, record
from filterd.mailbox.paths import read_paths
from filterd.store.connection import Store, open_store
from filterd.store.labels import Lesson, Sample
from filterd.store.ledger import Run

_LABELS = {"spam": True, "ham": False, "forget": None}


class Target(NamedTuple):
    flag: str
    path: str
    mbox: bool = False


class Request(NamedTuple):
    targets: Sequence[Target]
    maildirs: Sequence[str] = ()
    user: str = ""
    sync: bool | None = None
    dry_run: bool = False
    quiet: bool = False
    follow: bool = False
    skip_over: int = 0  # Bytes; 0 skips nothing.


class Outcome(NamedTuple):
    examined: int
    exit_code: int


def carry_out(settings: Settings, request: Request) -> Outcome:
    with open_store(settings) as store:
        learner = _Learner(store, settings, request)
        with progress_bar(lambda: _count_files(request), not request.quiet) as progress:
            learner.learn_targets(progress)
            learner.learn_maildirs(progress)
            # Acknowledged already: a fit that fails or is killed loses no label.
            is_fitting = not request.dry_run and (
                request.sync or (request.sync is None and not store.state.daemon_is_running())
            )
            if is_fitting:
                progress.fitting()
                refit(store, settings, mend=bool(request.sync))
        if not request.quiet:
            learner.summarize(is_fitting)
    if request.follow and not request.dry_run:
        follow(settings, request.maildirs, request.user)
    return Outcome(learner.examined.total(), learner.problems.exit_code)


class _Learner:
    def __init__(self, store: Store, settings: Settings, request: Request) -> None:
        self._store, self._settings, self._request = store, settings, request
        self._owner = owner_named(request.user)
        words = [f"--{target.flag} {target.path}" for target in request.targets]
        self._run = Run(" ".join(words + [f"--maildir {path}" for path in request.maildirs]))
        self._reports: list[ScanReport] = []
        self.problems = Problems()
        # By the verb of the summary line.
        self.examined: Counter[str] = Counter()
        self._changed: Counter[str] = Counter()

    def learn_targets(self, progress: Progress) -> None:
        may_learn = Rules(self._settings).may_learn_from(self._owner)
        for verb, targets in itertools.groupby(self._request.targets, _verb):
            self.examined[verb] += 0
            lessons = self._lessons(list(targets), progress)
            if verb == "Learned" and not may_learn:
                warn(
                    f"nothing learned from {sum(1 for _ in lessons)} message(s): a rule forbids it"
                )
            elif self._request.dry_run:
                final = {lesson.sample.key: lesson.spam for lesson in lessons}
                label_of = self._store.ledger.label_of
                self._changed[verb] += sum(label_of(self._owner, k) != v for k, v in final.items())
            else:
                self._changed[verb] += record(self._store, self._run, lessons)

    def _lessons(self, targets: Sequence[Target], progress: Progress) -> Iterator[Lesson]:
        for target in filter(_is_key, targets):
            self.examined[_verb(target)] += 1
            yield Lesson(self._owner, Sample(bytes.fromhex(target.path)), None)
        paths = itertools.filterfalse(_is_key, targets)
        yield from lessons_from(each for target in paths for each in self._read(target, progress))

    def _read(self, target: Target, progress: Progress) -> Iterator[Labelled]:
        spam, path = _LABELS[target.flag], target.path
        is_empty = True
        for mail in read_paths([path], target.mbox, self._settings.max_message_size):
            progress.advance()
            is_empty = False
            if mail.problem:
                # One odd file in a folder is no reason to fail a nightly job.
                is_fault = isinstance(mail.problem, UnreadableError) or mail.source == path
                (self.problems.report if is_fault else warn)(mail.problem)
            elif not 0 < self._request.skip_over < len(mail.raw):
                self.examined[_verb(target)] += 1
                yield Labelled(mail.raw, self._owner, spam)
        if is_empty:
            warn(f"{path} holds no messages")

    def learn_maildirs(self, progress: Progress) -> None:
        request, settings = self._request, self._settings
        run = None if request.dry_run else self._run
        mailboxes = find_mailboxes(request.maildirs, request.user, settings, self.problems.report)
        if request.maildirs and not mailboxes and not self.problems.exit_code:
            warn("nothing learned from those Maildirs: a rule forbids it")
        for mailbox in mailboxes:
            report = scan_mailbox(self._store, settings, mailbox, run, progress.advance)
            self._reports.append(report)
            for problem in report.problems:
                self.problems.report(problem)
            self.examined["Learned"] += report.examined
            self._changed["Learned"] += report.changed

    def summarize(self, has_fitted: bool) -> None:
        if self._reports:
            from filterd.cli.folder_table import show_folders

            show_folders(self._reports)
        for verb, examined in self.examined.items():
            said = _WOULD[verb] if self._request.dry_run else verb
            changed = self._changed[verb]
            click.echo(f"{said} tokens from {changed} message(s) ({examined} message(s) examined)")
        site = live_site(self._store)
        if has_fitted and site and not site.model and sys.stderr.isatty():
            warn(
                f"mail passes unscored until there are {MINIMUM} ham and {MINIMUM} spam; "
                f"there are {site.header.ham} and {site.header.spam}"
            )


_WOULD = {"Learned": "Would learn", "Forgot": "Would forget"}


def _verb(target: Target) -> str:
    return "Forgot" if target.flag == "forget" else "Learned"


def _is_key(target: Target) -> bool:
    looks_so = target.flag == "forget" and re.fullmatch(r"[0-9a-fA-F]{32}", target.path)
    return bool(looks_so) and not os.path.lexists(target.path)


def _count_files(request: Request) -> int | None:
    """For the progress bar; None where a count would mean reading everything twice."""
    folders = [target.path for target in request.targets]
    if request.maildirs or not all(map(os.path.isdir, folders)):
        return None
    return sum(len(files) for folder in folders for _, _, files in os.walk(folder))
