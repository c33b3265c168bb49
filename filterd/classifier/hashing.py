"""A token's 32-bit hash. Its top four bits are its group, so sorted hashes lie group by group."""

import enum

from xxhash import xxh3_64_intdigest

GROUP_SHIFT = 28
GROUP_COUNT = 16
HASH_MASK = (1 << GROUP_SHIFT) - 1


class Group(enum.IntEnum):
    WORD = 0
    PAIR = 1
    SHAPE = 2
    SUBJECT = 3
    LINK = 4
    MARKUP = 5
    SENDER = 6
    ROUTE = 7
    HEADER = 8
    STRUCTURE = 9


BODY_GROUPS = Group.WORD, Group.PAIR, Group.SHAPE


def token_hash(group: int, token: str) -> int:
    return group << GROUP_SHIFT | xxh3_64_intdigest(token.encode("utf-8", "replace")) & HASH_MASK
