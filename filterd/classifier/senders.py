"""Who sent it: whether the site verified the From address, and how that domain stands."""

from typing import NamedTuple

import numpy as np

from filterd.classifier.features.hashing import GROUP_SHIFT, Group
from filterd.classifier.features.sender import FLAGS, SIGNED, VERIFIED
from filterd.classifier.features.tokens import Tokens
from filterd.classifier.kinds import Traits, traits_of
from filterd.classifier.table import Hashes

_BOUNDS = np.array([Group.RESULTS, Group.DOMAIN, Group.DOMAIN + 1], np.uint32) << GROUP_SHIFT
_NONE = np.zeros(0, np.uint32)


class Standing(NamedTuple):
    is_verified: bool
    is_established: bool  # Only if it is verified.
    is_signed: bool  # By DKIM, or established; and with nothing known against its domain.


class Senders(NamedTuple):
    """The tables hold domain tokens, sorted."""

    authserv: int = 0  # The token of the site's own results; 0 if it has none.
    source: str = ""  # A digest of the list that `listed` was made from.
    listed: Hashes = _NONE
    kept: Hashes = _NONE  # Established by the site's own ham.
    barred: Hashes = _NONE  # Free-mail hosts, and those that sent more spam than ham.

    def standing(self, tokens: Tokens, traits: Traits | None = None) -> Standing:
        traits = traits or traits_of(tokens)
        is_verified, is_signed, domain = self.evidence(tokens, traits)
        if not (is_verified or is_signed) or traits.is_disguised or _holds(self.barred, domain):
            return Standing(is_verified, False, False)
        is_established = is_verified and (_holds(self.listed, domain) or _holds(self.kept, domain))
        return Standing(is_verified, is_established, is_signed or is_established)

    def evidence(self, tokens: Tokens, traits: Traits) -> tuple[bool, bool, int]:
        """Whether it is verified, whether it is signed, and its domain token."""
        results, domain = claims(tokens)
        if not self.authserv:  # A signature that nobody checks is still a reason for caution.
            return False, traits.has_signature, domain
        flags = next((token for token in results if token & ~FLAGS == self.authserv), 0)
        return bool(flags & VERIFIED), bool(flags & SIGNED), domain


def claims(tokens: Tokens) -> tuple[list[int], int]:
    """Its results tokens, and its domain token or 0."""
    start, middle, end = tokens.hashes.searchsorted(_BOUNDS).tolist()
    found = tokens.hashes[start:end].tolist()
    return found[: middle - start], found[-1] if middle < end else 0


def _holds(table: Hashes, token: int) -> bool:
    place = table.searchsorted(np.uint32(token))
    return bool(place < len(table) and table[place] == token)
