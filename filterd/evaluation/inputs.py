"""Reading what is to be measured on: mail files, Maildirs and tables. Nothing is written."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from filterd.config import Settings
from filterd.errors import FilterdError, InputError
from filterd.evaluation.samples import MailSampler, Sample, from_text
from filterd.evaluation.tables import TableOptions, read_table
from filterd.evaluation.trial import Filed
from filterd.mailbox.files import unreadable
from filterd.mailbox.maildir import Maildir
from filterd.mailbox.paths import STANDARD_INPUT, read_paths
from filterd.mailbox.template import MaildirTemplate


class Inputs:
    """Gathers `notes` on what it left out. A path that cannot be read raises FilterdError."""

    def __init__(self, settings: Settings, table_options: TableOptions, mbox: bool) -> None:
        self._settings, self._table_options, self._mbox = settings, table_options, mbox
        self._sampler = MailSampler()
        self._notes: list[str] = []
        self._skipped: list[FilterdError] = []

    @property
    def notes(self) -> list[str]:
        if not self._skipped:
            return self._notes
        skipped = f"Files left out: {len(self._skipped):,}. The first is {self._skipped[0]}"
        return [*self._notes, skipped]

    def labelled(
        self, spam: Iterable[str], ham: Iterable[str], tables: Iterable[str]
    ) -> Iterator[Sample]:
        yield from self._mail(spam, spam=True)
        yield from self._mail(ham, spam=False)
        for path in tables:
            yield from self._table(path)

    def _mail(self, paths: Iterable[str], spam: bool) -> Iterator[Sample]:
        for path in paths:
            for mail in read_paths([path], self._mbox, self._settings.max_message_size):
                if mail.problem is None:
                    source = f"{mail.source}:{mail.number}" if mail.number else mail.source
                    yield self._sampler.sample(mail.raw, spam, source)
                elif isinstance(mail.problem, InputError) and mail.source != path:
                    self._skipped.append(mail.problem)  # A stray file in a folder of mail.
                else:
                    raise mail.problem

    def _table(self, path: str) -> list[Sample]:
        try:
            data = sys.stdin.buffer.read() if path == STANDARD_INPUT else Path(path).read_bytes()
            table = read_table(data, self._table_options)
        except IsADirectoryError:
            raise InputError(f"{path} is a folder; give mail with --spam and --ham") from None
        except OSError as error:
            raise unreadable(error, path) from None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if table.heading:
            lines = ", ".join(map(str, table.heading))
            self._notes.append(f"{path}: taken as title or header: line {lines}.")
        return [from_text(row.text, row.spam, f"{path}:{row.line}") for row in table.rows]

    def maildirs(self, paths: Iterable[str]) -> Iterator[Sample]:
        labels: Counter[bool | None] = Counter()
        for filed in self.filed(paths):
            labels[filed.label] += 1
            if filed.label is not None:
                yield self._sampler.sample(filed.raw, filed.label, filed.item.location)
        if unread := labels[None]:
            self._notes.append(f"Left out as unread, or marked junk, outside Junk: {unread:,}.")

    def filed(self, paths: Iterable[str]) -> Iterator[Filed]:
        """The mail in Junk and in ham folders."""
        for path in paths:
            found = MaildirTemplate(path).mailboxes(lambda error: self._fail(unreadable(error)))
            mailboxes = [Maildir(root, user, self._settings) for user, root in found]
            folders = [(box, one) for box in mailboxes for one in box.folders(self._fail)]
            if not folders:
                raise InputError(f"{path} holds no Maildir; give other mail with --spam and --ham")
            for mailbox, folder in folders:
                items = mailbox.items(folder, self._fail) if folder.role.teaches else []
                for item in sorted(items, key=lambda item: item.name):
                    try:
                        yield Filed(mailbox.location, folder, item, mailbox.fetch(item).raw)
                    except FileNotFoundError:
                        pass  # Its owner has just moved it.
                    except InputError as error:
                        self._skipped.append(InputError(f"{item.location}: {error}"))
                    except OSError as error:
                        raise unreadable(error) from error

    def _fail(self, problem: FilterdError) -> None:
        if not isinstance(problem, InputError):
            raise problem
        self._skipped.append(problem)
