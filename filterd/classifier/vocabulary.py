"""Which tokens a fit may use, by the settings and by what the examples' tokenizers knew."""

from collections.abc import Sequence

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from filterd.classifier.features.hashing import BODY_GROUPS, GROUP_COUNT, GROUP_SHIFT, Group
from filterd.classifier.features.tokens import GROUP_SINCE, word_hashes
from filterd.classifier.model import Example
from filterd.classifier.table import Hashes, Mask
from filterd.config import Settings


class Vocabulary:
    def __init__(self, examples: Sequence[Example], settings: Settings) -> None:
        groups = set(BODY_GROUPS if settings.body_only else range(GROUP_COUNT))
        groups -= {Group.RESULTS, Group.DOMAIN}
        if settings.model != "nbsvm":
            groups -= {Group.STEM, Group.OPENING}  # The textbooks count each word once.
        groups -= {group for group, since in GROUP_SINCE.items() if not _both_have(examples, since)}
        self._groups = np.array([group in groups for group in range(GROUP_COUNT)])
        english = settings.stop_words == ("english",)
        self._stopped = word_hashes(ENGLISH_STOP_WORDS if english else settings.stop_words)

    def allows(self, hashes: Hashes) -> Mask:
        allowed: Mask = self._groups[hashes >> GROUP_SHIFT] & ~np.isin(hashes, self._stopped)
        return allowed


def _both_have(examples: Sequence[Example], tokenizer: int) -> bool:
    """Junk gets emptied while ham is rescanned, so a new kind of token would come to mean ham."""
    by_class = ([e.tokenizer >= tokenizer for e in examples if e.spam is s] for s in (False, True))
    return all(2 * sum(fresh) > len(fresh) for fresh in by_class)
