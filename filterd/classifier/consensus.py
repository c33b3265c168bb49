"""Which users' labels enter the site model, and with what weight.

The site's own labels count in full. Each user's are first put to a jury: a model fitted without
them. What is left out here still holds for that user, through their overlay.
"""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from filterd.classifier.fitting import fit
from filterd.classifier.model import Example
from filterd.classifier.votes import MINIMUM, SITE, Origin, Vote
from filterd.config import Settings

JURIES = 4
JURY_LABELS = 3000  # Of each class: a jury need only tell the clear cases.
CLEAR = 0.1  # A jury is clear when it gives the other class less than this probability.
# Missed spam mostly scores above this, and a newsletter unlike anything learned, below.
HAM_POINTS = 3.0
DISSENT_LABELS = 10
DISSENT_SHARE = 0.05
DISSENT_OVER_OTHERS = 3
FULL_WEIGHT_LABELS = 2000  # Past this, no user weighs more than all the others together.


class Opinion(NamedTuple):
    spam: bool
    is_clear: bool
    points: float


Opinions = dict[tuple[str, bytes], Opinion]


def site_examples(votes: Sequence[Vote], settings: Settings) -> list[Example]:
    """One example a message. The order of `votes` makes no difference."""
    opinions = _ask_juries(votes, settings)
    if dissenters := _dissenters(votes, opinions):
        rest = [vote for vote in votes if vote.owner not in dissenters]
        if _is_enough(rest):
            # They sat on the others' juries, too.
            votes, opinions = rest, _ask_juries(rest, settings)
    shared = _without_personal_taste(votes, opinions)
    return _merged(shared if _is_enough(shared) else votes)


def _is_enough(votes: Sequence[Vote]) -> bool:
    spam = {vote.key for vote in votes if vote.spam}
    return len(spam) >= MINIMUM and len({vote.key for vote in votes} - spam) >= MINIMUM


def _ask_juries(votes: Sequence[Vote], settings: Settings) -> Opinions:
    opinions = {}
    for judged, jurors in _panels(votes):
        if judged and _is_enough(jurors):
            # Corrections come first: through them, a second user backs a label on similar mail.
            corrected = {vote.key for vote in jurors if vote.origin is Origin.CORRECTION}
            examples = sorted(_merged(jurors), key=lambda e: (e.key not in corrected, e.key))
            by_class = [[e for e in examples if e.spam is spam] for spam in (False, True)]
            jury = fit([e for some in by_class for e in some[:JURY_LABELS]], settings)
            for vote in judged:
                margin = jury.margin(vote.tokens)
                doubt = jury.probability(margin) if margin < 0 else 1 - jury.probability(margin)
                opinions[vote.owner, vote.key] = Opinion(
                    margin >= 0, doubt < CLEAR, jury.points(margin)
                )
    return opinions


def _panels(votes: Sequence[Vote]) -> Iterator[tuple[list[Vote], list[Vote]]]:
    """Pairs of (labels to judge, labels to judge them by)."""
    users = sorted({vote.owner for vote in votes} - {SITE})
    for panel in (set(users[start::JURIES]) for start in range(min(JURIES, len(users)))):
        judged = [vote for vote in votes if vote.owner in panel]
        others = [vote for vote in votes if vote.owner not in panel]
        if len(others) * JURIES >= len(judged) and _is_enough(others):
            yield judged, others
        else:
            # Nearly all the labels are theirs: judge each sender by their other senders.
            for third in range(3):
                yield (
                    [vote for vote in judged if vote.sender % 3 == third],
                    others + [vote for vote in judged if vote.sender % 3 != third],
                )


def _dissenters(votes: Sequence[Vote], opinions: Opinions) -> set[str]:
    """Users who go against clear verdicts far more often than the others do."""
    labels = Counter(vote.owner for vote in votes)
    against = Counter(
        vote.owner
        for vote in votes
        if (opinion := opinions.get((vote.owner, vote.key)))
        and opinion.is_clear
        and opinion.spam != vote.spam
    )
    if len(labels) < 2:
        return set()
    usual = statistics.median_low(against[owner] / count for owner, count in labels.items())
    limit = max(DISSENT_SHARE, DISSENT_OVER_OTHERS * usual)
    return {
        owner
        for owner, count in against.items()
        if count >= DISSENT_LABELS and count / labels[owner] > limit
    }


def _without_personal_taste(votes: Sequence[Vote], opinions: Opinions) -> list[Vote]:
    """Less the spam labels on apparent ham that too few others bear out."""
    accusers = defaultdict(set)
    for vote in votes:
        if vote.spam and vote.sender:
            accusers[vote.sender].add(vote.owner)
    spam_from = Counter(vote.sender for vote in votes if vote.sender and vote.spam)
    ham_from = Counter(vote.sender for vote in votes if vote.sender and not vote.spam)

    def is_personal(vote: Vote) -> bool:
        # Against so much ham, a fit would only memorize the message. An overlay does more with it.
        is_outvoted = ham_from[vote.sender] >= spam_from[vote.sender] > 0
        if vote.owner == SITE:
            return is_outvoted and vote.origin is Origin.CORRECTION
        opinion = opinions.get((vote.owner, vote.key))
        if not opinion or opinion.spam:
            return False
        # Spam seldom keeps an address; a newsletter does.
        is_like_ham = opinion.points < HAM_POINTS or spam_from[vote.sender] > 1
        return is_outvoted or (is_like_ham and len(accusers[vote.sender]) <= 1)

    return [vote for vote in votes if not (vote.spam and is_personal(vote))]


def _merged(votes: Sequence[Vote]) -> list[Example]:
    labels = Counter(vote.owner for vote in votes)
    weights = {
        owner: min(1.0, max(FULL_WEIGHT_LABELS, len(votes) - count) / count)
        for owner, count in labels.items()
        if owner != SITE and len(labels) > 1
    }
    by_message = defaultdict(list)
    for vote in votes:
        by_message[vote.key].append(vote)
    examples = []
    for same in by_message.values():
        vote = same[0] if len(same) == 1 else _deciding(same)
        trusted = vote.owner == SITE and vote.origin is Origin.CORRECTION
        weight = weights.get(vote.owner, 1.0)
        examples.append(Example(vote.tokens, vote.spam, vote.key, trusted, weight, vote.tokenizer))
    return examples


def _deciding(same: Sequence[Vote]) -> Vote:
    """Of several owners' labels on one message: the site's, else most people's, else ham."""

    def rank(vote: Vote) -> tuple[bool, bool]:
        return vote.origin is not Origin.PASSIVE, vote.owner == SITE

    highest = max(map(rank, same))
    heard = [vote for vote in same if rank(vote) == highest]
    spam = 2 * sum(vote.spam for vote in heard) > len(heard)
    return min((vote for vote in heard if vote.spam is spam), key=lambda vote: vote.owner)
