"""A site that has learned 1,000 real ham and 500 real spam from its Maildirs."""

import time

import pytest

from filterd.admin.labels import LearnRequest, LearnRun
from filterd.config import load_settings
from filterd.store import reports
from filterd.store.connection import open_store
from tests.support import real_mail
from tests.support.maildirs import DAY, Maildir
from tests.support.site import Site

OLD = 30


class World(Site):
    """`box` is the mailbox of `user`, to whom things happen. `bystander` is another, if any."""

    def __init__(self, settings, store, filterd, home, users):
        super().__init__(settings, store)
        self.filterd, self.home = filterd, home
        self.boxes = {user: Maildir(home / (user or "Maildir")) for user in users}
        self.user, self.bystander = users[0], users[-1]
        self.box = self.boxes[self.user]
        self.as_user = ("-u", self.user) if self.user else ()

    @property
    def path(self):
        return f"{self.home}/{{user}}" if self.user else str(self.home / "Maildir")

    def fill(self, ham=1000, spam=500, junk="Junk"):
        boxes = list(self.boxes.values())
        for number, raw in enumerate(real_mail.ham()[:ham]):
            boxes[number % len(boxes)].add(raw, days_old=OLD)
        for number, raw in enumerate(real_mail.spam()[:spam]):
            boxes[number % len(boxes)].add(raw, junk, days_old=OLD)

    def keep(self, mails, folder="", flags="S"):
        return [self.box.add(raw, folder, flags, OLD) for raw in mails]

    def learn_folders(self):
        self.warnings = []
        request = LearnRequest([], [self.path])
        run = LearnRun(self.store, self.settings, request, self.warnings.append)
        run.carry_out()
        return run

    def days_pass(self):
        for user, box in self.boxes.items():
            self.scan(box.root, user, int(time.time()) + 5 * DAY)
        self.refit()

    def drag(self, paths, folder):
        moved = [self.box.move(path, folder) for path in paths]
        self.learn_folders()
        return moved

    def junk(self, mails):
        """They arrive, are seen in the Inbox, and are dragged to Junk."""
        paths = [self.box.add(raw, flags=None) for raw in mails]
        self.learn_folders()
        return self.drag(paths, "Junk")

    def junked(self, mails, user=None):
        return sum(self.verdict(raw, self.user if user is None else user).is_spam for raw in mails)

    def catch(self):
        """Of 300 unseen spam, for the user and for the bystander."""
        return [self.junked(real_mail.spam()[-300:], user) for user in (self.user, self.bystander)]

    def counts(self):
        return reports.message_counts(self.store.database)

    def version(self):
        return self.store.models.live_site().header.version


@pytest.fixture(
    params=[[""], ["ann@example.test", "bo@example.test", "cy@example.test"]],
    ids=["one", "several"],
)
def empty(request, state, filterd, tmp_path):
    real_mail.ham()
    settings = load_settings(state=str(state))
    with open_store(settings) as store:
        yield World(settings, store, filterd, tmp_path / "mail", request.param)


@pytest.fixture
def world(empty):
    empty.fill()
    empty.learn_folders()
    assert min(empty.catch()) > 250
    return empty
