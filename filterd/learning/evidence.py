"""What a message's turning up in a folder says about it. No I/O: docs/learning.md has the table."""

from typing import NamedTuple

from filterd.message.marks import Marks
from filterd.store.index import MessageState, Sorted
from filterd.store.tally import DAY

# How long a person has to object before filterd learns from its own verdict.
GRACE = 3 * DAY
AT_ONCE = 0
# Most errors are never corrected, and nearly all lie between these scores. Learning them as they
# lie would make each error breed more.
SURE_HAM_BELOW, SURE_SPAM_FROM = 2.0, 7.0
# Each time flagged mail is seen to reach Junk, this many rescues may be believed on a stamp alone.
# More than that is likelier a Sieve rule that has stopped working.
RESCUE_CREDIT = 3


class Finding(NamedTuple):
    place: MessageState
    is_correction: bool = False
    # Flagged spam in a ham folder: rescued, or never filed in Junk. It takes the mailbox to tell.
    may_be_rescued: bool = False


def weigh(junk: bool, before: MessageState | None, marks: Marks, arrived: int, now: int) -> Finding:
    """`junk` is the side it lies on now, and `before` where it was last seen."""
    if before and before.junk == junk:
        return Finding(before)
    if before and junk and before.sorted is Sorted.MOVING:
        return Finding(MessageState(junk, now + GRACE, Sorted.JUNKED))
    if before:
        return Finding(MessageState(junk, None, Sorted.LEFT), is_correction=True)
    if marks.ours is None:
        return Finding(MessageState(junk, AT_ONCE))
    if marks.ours == junk:
        return Finding(MessageState(junk, min(arrived, now) + GRACE))
    if junk:
        # The other filter may have put it there.
        return Finding(MessageState(junk, AT_ONCE)) if marks.other else _correction(junk)
    return Finding(
        MessageState(junk, None, Sorted.LEFT), may_be_rescued=marks.flagged and not marks.other
    )


def was_unsure(marks: Marks) -> bool:
    return marks.score is not None and SURE_HAM_BELOW <= marks.score < SURE_SPAM_FROM


def _correction(junk: bool) -> Finding:
    return Finding(MessageState(junk, None, Sorted.LEFT), is_correction=True)
