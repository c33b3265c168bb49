"""Fitting `Senders`: the site's own Authentication-Results, and the domains that stand well."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from filterd.classifier.features.sender import PLACES, VERIFIED, domain_token, results_token
from filterd.classifier.model import Example
from filterd.classifier.senders import NO_SENDERS, Senders, claims
from filterd.classifier.table import Hashes
from filterd.config import Settings
from filterd.message.domains import registered_domain

_NEARLY_ALL = 0.9
_FEWEST = 5  # Of each class.
_CHROME_LIST = "data/misp-warninglists/lists/google-chrome-crux-1million/list.json"


def fit_senders(examples: Sequence[Example], settings: Settings) -> Senders:
    authserv = _site_results(examples, settings.authserv_id.lower())
    return Senders(authserv, established_domains()) if authserv else NO_SENDERS


def _site_results(examples: Sequence[Example], authserv_id: str) -> int:
    """The id and place that nearly all mail of both classes has, so a forger finds no gap."""
    sizes, carried, verified = Counter[bool](), Counter[tuple[int, bool]](), Counter[int]()
    for example in examples:
        if example.tokenizer > 1:
            sizes[example.spam] += 1
            for token in claims(example.tokens)[0]:
                carried[token & ~VERIFIED, example.spam] += 1
                verified[token & ~VERIFIED] += token & VERIFIED
    named = [results_token(authserv_id, place) for place in PLACES] * bool(authserv_id)
    usual = [
        token
        for token in named or sorted(verified)
        if all(carried[token, s] >= max(_NEARLY_ALL * sizes[s], _FEWEST) for s in (False, True))
    ]
    # Of equals the first wins, which is the place that leaves a forger least room.
    return max(usual or named, key=verified.__getitem__, default=0)


@functools.cache
def established_domains() -> Hashes:
    package = find_spec("pymispwarninglists")
    assert package and package.origin
    hosts = json.loads(Path(package.origin).parent.joinpath(_CHROME_LIST).read_bytes())["list"]
    domains = map(registered_domain.__wrapped__, hosts)
    return np.unique(np.fromiter(map(domain_token, domains), np.uint32))
