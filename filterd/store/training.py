"""Reading the labels that count, with their tokens, for a fit."""

from collections.abc import Sequence

from filterd.classifier.features.tokens import Tokens
from filterd.classifier.votes import SITE, Origin, Vote
from filterd.store.database import Database, Row, batches, slots

FIT_LIMIT = 100_000  # Of each class.
OVERLAY_LIMIT = 500  # Of each class, for one owner.

_CURRENT = (
    "SELECT owner, key, spam, origin, sender, delivered, tokenizer, digest "
    "FROM labels WHERE retired IS NULL"
)
# Nothing here depends on when or in what order the labels came.
BEST_FIRST = f"ORDER BY origin = {Origin.PASSIVE:d}, delivered DESC, key, digest"


def site_votes(database: Database) -> list[Vote]:
    """Call inside `reading`."""
    rows = []
    for spam in 0, 1:
        rows += database.run(f"{_CURRENT} AND spam = ? {BEST_FIRST} LIMIT ?", spam, FIT_LIMIT)
    return _with_tokens(database, rows)


def overlay_votes(database: Database, owner: str) -> tuple[list[Vote], list[Vote]]:
    """The labels that an owner's overlay must fit, and ham that it must not spoil.

    Call inside `reading`. The site's other labels are in the site model in full.
    """
    newest = "AND owner = ? ORDER BY origin DESC, delivered DESC, key LIMIT ?"
    corrections = f"origin = {Origin.CORRECTION:d}"
    if owner == SITE:
        lessons = database.run(f"{_CURRENT} AND {corrections} {newest}", owner, OVERLAY_LIMIT)
        if not lessons:
            return [], []
        rest = f"{_CURRENT} AND NOT {corrections} AND spam = 0 {newest}"
        return _with_tokens(database, lessons), _with_tokens(
            database, database.run(rest, owner, OVERLAY_LIMIT)
        )
    lessons = []
    for spam in 0, 1:
        lessons += database.run(f"{_CURRENT} AND spam = ? {newest}", spam, owner, OVERLAY_LIMIT)
    return _with_tokens(database, lessons), []


def _with_tokens(database: Database, rows: Sequence[Row]) -> list[Vote]:
    tokens = {}
    for digests in batches(list({row[-1] for row in rows})):
        query = f"SELECT digest, tokens FROM samples WHERE digest IN ({slots(digests)})"
        tokens.update({d: Tokens.from_bytes(data) for d, data in database.run(query, *digests)})
    return [
        Vote(owner, key, bool(spam), Origin(origin), sender, delivered, tokenizer, tokens[digest])
        for owner, key, spam, origin, sender, delivered, tokenizer, digest in rows
    ]
