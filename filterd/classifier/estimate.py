"""How far a model can be believed: a bound on the ham that it loses, and what that leaves out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from filterd.classifier.kinds import DESCRIPTIONS, Kind

WELL_KNOWN = 20  # Senders of a kind of ham.

APART = {
    "time": "they are from different years",
    "recipient": "they were sent to different addresses",
    "server": "they came through different servers",
}


class Estimate(NamedTuple):
    ham_lost_bound: float = 1.0  # With 95% confidence, of mail like that which was learned.
    later: Sequence[float] = ()  # Ham lost and spam missed of the newest mail, if it has dates.
    senders: Sequence[int] = ()  # Of ham, for each kind.
    apart: str = ""  # A key of APART, if the classes look as if they came from different places.

    @property
    def unseen(self) -> list[Kind]:
        return [Kind(kind) for kind, count in enumerate(self.senders) if count < WELL_KNOWN]

    def warnings(self) -> Iterator[str]:
        for kind in self.unseen:
            count = self.senders[kind]
            seen = f"from only {count} sender(s)" if count else "not at all"
            yield (
                f"good {DESCRIPTIONS[kind]}: learned {seen}. The estimate does not cover such "
                "mail, and more of its spam gets through; if you get any, teach it with "
                "`filterd learn --ham`"
            )
        if self.apart:
            yield (
                f"the ham and the spam look as if they came from different places "
                f"({APART[self.apart]}). filterd may have learned that difference, and will do "
                "worse than estimated; teach it both from the mailboxes that it filters"
            )
