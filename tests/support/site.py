"""A store and its pipeline in this process, for tests that would be slow as commands."""

from filterd.filter.pipeline import Pipeline
from filterd.learning.maildirs import scan_mailbox
from filterd.learning.refit import live_site, refit
from filterd.learning.scan import Mailbox
from filterd.learning.teaching import lesson_from, record
from filterd.message.key import message_key
from filterd.store import reports
from filterd.store.ledger import Run
from tests.support.mail import ham, spam


class Site:
    def __init__(self, settings, store):
        self.settings, self.store = settings, store
        self.faults = []
        self.pipeline = Pipeline(settings, self.faults.append)

    def learn(self, messages, spam, user=""):
        """The run's number."""
        run = Run("test")
        record(self.store, run, (lesson_from(raw, user, spam) for raw in messages))
        return run.number

    def train(self, count=30):
        self.learn(map(ham, range(1000, 1000 + count)), False)
        self.learn(map(spam, range(1000, 1000 + count)), True)
        return self.refit()

    def refit(self):
        """The site model's version."""
        refit(self.store, self.settings)
        return live_site(self.store).header.version

    def scan(self, root, user="", now=None):
        return scan_mailbox(self.store, self.settings, Mailbox(user, root), Run("scan"), now=now)

    def label(self, message, user=""):
        """Such as "spam correction", or None."""
        for label in reports.labels_on_message(self.store.database, message_key(message)):
            if label.user == user:
                return f"{'spam' if label.spam else 'ham'} {label.origin.name.lower()}"
        return None

    def verdict(self, message, user=""):
        return self.pipeline.judge(message, [user]).verdicts[0]

    def model_files(self):
        paths = self.store.state.models.glob("user-*")
        return {path.name: path.read_bytes() for path in paths}
