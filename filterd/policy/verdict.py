"""What the pipeline tells a door, and the two callables that every door is handed."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from filterd import __version__

SPAM_SCORE = 5.0
TOP_SCORE = 9.9

Label = Literal["spam", "ham", "unscored"]


class Action(enum.StrEnum):
    """What to do with a message besides stamping it."""

    DELIVER = "deliver"
    FOLDER = "folder"
    REDIRECT = "redirect"
    REJECT = "reject"


@dataclass(frozen=True, slots=True)
class Verdict:
    label: Label
    score: float = 0.0
    probability: float = 0.0
    margin: float = 0.0
    required: float = SPAM_SCORE
    action: Action = Action.DELIVER
    # Both are words of ours, never text from mail or settings: Sieve rules look for "yes".
    reason: str = ""
    rule: str = ""
    # A site's Sieve rule files flagged mail in Junk, which a tag-only recipient never sees.
    tag_only: bool = False

    @property
    def is_spam(self) -> bool:
        return self.label == "spam"

    @property
    def is_flagged(self) -> bool:
        return self.is_spam and not self.tag_only

    def headers(self, prefix: str) -> list[tuple[str, str]]:
        answer = "Yes" if self.is_spam else "No"
        status = f"{answer}, score={self.score:.1f} required={self.required:.1f}"
        if self.reason:
            status += f" reason={self.reason}"
        if self.rule:
            status += f" rule={self.rule}"
        return [
            (f"{prefix}Checker-Version", f"filterd {__version__}"),
            *([(f"{prefix}Flag", "YES")] if self.is_flagged else []),
            (f"{prefix}Score", f"{self.score:.1f}"),
            (f"{prefix}Level", "*" * int(self.score)),
            (f"{prefix}Status", status),
        ]


@dataclass(frozen=True, slots=True)
class Judgement:
    """One message's verdicts: one for each recipient, in order, or the site's if none was named."""

    verdicts: tuple[Verdict, ...]
    message_id: str = ""
    model: str = ""
    fault: str = ""  # Why the message went unscored, for the log.

    @property
    def shared(self) -> Verdict:
        """The verdict for one copy that serves every recipient: the mildest."""
        return min(
            self.verdicts,
            key=lambda v: (v.is_spam, v.is_flagged, v.action is not Action.DELIVER, v.score),
        )


# (message, recipients). Never raises, and takes a bounded time.
Judge = Callable[[bytes, Sequence[str]], Judgement]
# (message, user, is it spam; None forgets) -> whether a label changed.
# Waits for the database, and raises FilterdError.
Teach = Callable[[bytes, str, bool | None], bool]
