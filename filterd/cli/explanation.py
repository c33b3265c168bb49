"""check --explain: the tokens behind a score, and what the ledger knows of the message."""

import contextlib

from rich.console import Console
from rich.table import Table
from rich.text import Text

from filterd.cli.common import local_time, safe, warn
from filterd.cli.history import label_fields
from filterd.config import Settings
from filterd.errors import FilterdError
from filterd.filter.pipeline import Explanation, Pipeline
from filterd.filter.verdict import Verdict
from filterd.learning.provenance import Provenance, provenance
from filterd.mailbox.paths import Mail
from filterd.message.key import message_key
from filterd.store.connection import Store, open_store
from filterd.store.state import State

SHOWN = 8  # Tokens on each side.
BAR = 12


class Explainer:
    def __init__(
        self, settings: Settings, pipeline: Pipeline, user: str, stack: contextlib.ExitStack
    ) -> None:
        self._pipeline, self._user = pipeline, user
        self._console = Console(highlight=False, markup=False, emoji=False)
        self._store: Store | None = None
        try:
            if settings.database or State(settings.state).has_ledger():
                self._store = stack.enter_context(open_store(settings))
        except FilterdError as error:
            warn(f"explaining without the ledger: {error}")

    def _labels(self, mail: Mail) -> list[Provenance]:
        return provenance(self._store, message_key(mail.raw)) if self._store and mail.raw else []

    def _explanation(self, mail: Mail) -> Explanation | None:
        return self._pipeline.explain(mail.raw, self._user) if mail.raw else None

    def fields(self, mail: Mail, verdict: Verdict) -> dict[str, object]:
        explanation = self._explanation(mail) or Explanation([], 0.0, 0.0, 0.0)
        if verdict.reason == "gtube":
            lift = verdict.margin - explanation.site_share - explanation.user_share
            explanation = explanation._replace(
                tokens=[("GTUBE", lift), *explanation.tokens],
                site_share=explanation.site_share + lift,
            )
        return {
            "tokens": [{"token": token, "weight": weight} for token, weight in explanation.tokens],
            "bias": explanation.bias,
            "site_share": explanation.site_share,
            "user_share": explanation.user_share,
            "key": message_key(mail.raw).hex(),
            "labels": [
                label_fields(label) | {"in_model": live} for label, live in self._labels(mail)
            ],
        }

    def show(self, mail: Mail) -> None:
        say = self._console.print
        if explanation := self._explanation(mail):
            margin = explanation.site_share + explanation.user_share
            shares = f"site {explanation.site_share:+.2f}"
            if self._user:
                shares += f", {safe(self._user)} {explanation.user_share:+.2f}"
            say(f"  margin {margin:+.2f} (spam from 0 up): {shares}", soft_wrap=True)
            say(_token_table(explanation))
        labels = self._labels(mail)
        for label, live in labels:
            say(
                f"  learned as {'spam' if label.spam else 'ham'} from "
                f"{safe(label.user) or 'the site'} on {local_time(label.learned)} "
                f"({label.origin.name.lower()}, run {label.run}); "
                + (_NOT_LIVE if not live else _LIVE_FOR_USER if label.user else _LIVE),
                soft_wrap=True,
            )
        if not labels and mail.raw:
            say("  not in the ledger: nobody has taught this message")
        say()


_LIVE = "the live model includes it"
_LIVE_FOR_USER = f"{_LIVE} for that user, and for others only if their labels bear it out"
_NOT_LIVE = "the live model does not include it yet: run `filterd learn --sync`"


def _token_table(explanation: Explanation) -> Table:
    spammy = [named for named in explanation.tokens if named[1] > 0]
    hammy = [named for named in explanation.tokens if named[1] < 0]
    shown = spammy[:SHOWN] + hammy[:SHOWN][::-1]
    rest = spammy[SHOWN:] + hammy[SHOWN:]
    largest = max((abs(weight) for _, weight in shown), default=1.0)
    table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    table.add_column(justify="right")
    table.add_column()
    table.add_column(overflow="ellipsis", no_wrap=True, max_width=54)
    for token, weight in shown:
        bar = ("+" if weight > 0 else "-") * max(1, round(BAR * abs(weight) / largest))
        style = "red" if weight > 0 else "green"
        table.add_row(f"{weight:+.3f}", Text(bar, style), Text(safe(token)))
    table.add_row(f"{sum(weight for _, weight in rest):+.3f}", "", f"({len(rest)} other tokens)")
    table.add_row(f"{explanation.bias:+.3f}", "", "(bias)")
    return table
