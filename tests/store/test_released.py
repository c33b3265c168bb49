"""States and backups as each released format wrote them, from model-written mail. Never remake one.

Each holds: run 1, 22 ham and 22 spam for the site; run 2, alice's Maildir with one ham and one
junked newsletter; run 3, a wrong label, undone.
"""

import shutil
from pathlib import Path

import pytest

from filterd.admin.backup import restore
from filterd.config import load_settings
from filterd.store import reports
from filterd.store.connection import open_store
from tests.support.mail import ham, newsletter, spam
from tests.support.site import Site

RELEASED = sorted(Path(__file__).with_name("released").iterdir())


def assert_whole(settings):
    with open_store(settings) as store:
        site = Site(settings, store)

        def verdicts():
            mails = (ham(0), ""), (spam(0), ""), (newsletter(1), ""), (newsletter(1), "alice")
            return [site.verdict(*mail).label for mail in mails]

        assert verdicts() == ["ham", "spam", "ham", "spam"]
        assert reports.counts_by_owner(store.database) == {"": (22, 22), "alice": (1, 1)}
        assert [run.undone for run in reports.runs(store.database)] == [True, False, False]
        assert site.learn([ham(5)], False) == 4
        site.refit()
        assert verdicts() == ["ham", "spam", "ham", "spam"]


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
def test_its_state_opens(release, state):
    shutil.copytree(release / "state", state)
    assert_whole(load_settings(state=str(state)))


@pytest.mark.parametrize("release", RELEASED, ids=lambda path: path.name)
def test_its_backup_restores(release, state, database):
    settings = load_settings(state=str(state), database=database)
    restore(settings, release / "backup", force=False)
    assert_whole(settings)
