"""Fitting `Senders`: the site's own Authentication-Results, and its labels' word on each domain."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from filterd.classifier.established import FREE_MAIL, listed_domains
from filterd.classifier.features.hashing import Group
from filterd.classifier.features.sender import FLAGS, PLACES, VERIFIED, results_token
from filterd.classifier.kinds import traits_of
from filterd.classifier.model import Example
from filterd.classifier.senders import Senders, claims
from filterd.config import Settings

_NEARLY_ALL = 0.9
_FEWEST, _NEWEST = 5, 200  # Of each class. The site may have begun to verify only lately.
_KEPT = 2  # Verified ham, and no spam, that establish a domain.

Evidence = tuple[bool, bool, int]  # As `Senders.evidence` gives it.


def site_senders(examples: Sequence[Example], settings: Settings) -> Senders:
    """As they stand before any label has a say on a domain."""
    authserv = _site_results(examples, settings.authserv_id.lower())
    return Senders(authserv, *listed_domains(settings)) if authserv else Senders()


def with_labels(senders: Senders, labels: Iterable[tuple[Evidence, bool]]) -> Senders:
    """Mail that anyone could have sent in a domain's name counts neither for it nor against it."""
    ham, spam = Counter[int](), Counter[int]()
    kept = Counter[int]()
    for (is_verified, is_signed, domain), is_spam in labels:
        if domain and (is_verified or is_signed):  # The first tokenizer kept no domain.
            (spam if is_spam else ham)[domain] += 1
            kept[domain] += is_verified and not is_spam
    good = [domain for domain, count in kept.items() if count >= _KEPT and not spam[domain]]
    bad = FREE_MAIL.union(domain for domain, count in spam.items() if count > ham[domain])
    return senders._replace(kept=np.array(sorted(good), "<u4"), barred=np.array(sorted(bad), "<u4"))


def _site_results(examples: Sequence[Example], authserv_id: str) -> int:
    """The id and place that nearly all mail from outside has, so that a forger finds no gap."""
    fresh = sorted((e for e in examples if e.tokenizer > 1), key=lambda e: -e.delivered)
    spam = [example for example in fresh if example.spam][:_NEWEST]
    ham = [example for example in fresh if not example.spam][: 5 * _NEWEST]
    ham = [e for e in ham if np.isin(e.tokens.groups, (Group.ROUTE, Group.RESULTS)).any()][:_NEWEST]
    unsigned = [example for example in spam if not traits_of(example.tokens).has_signature]
    samples = [[claims(e.tokens)[0] for e in sample] for sample in (ham, spam, unsigned)]
    verified = Counter[int]()
    for results in samples[0] + samples[1]:
        verified.update({token & ~FLAGS: token & VERIFIED for token in results})
    carried = [Counter(token & ~FLAGS for one in sample for token in one) for sample in samples]
    named = [results_token(authserv_id, place) for place in PLACES] * bool(authserv_id)
    usual = [
        token
        for token in named or sorted(verified)
        if min(len(ham), len(spam)) >= _FEWEST
        and all(n[token] >= _NEARLY_ALL * len(c) for n, c in zip(carried, samples, strict=True))
    ]
    # Of equals the first wins, which is the place that leaves a forger least room.
    return max(usual or named, key=verified.__getitem__, default=0)
