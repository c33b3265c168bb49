"""The one place where a score, the rules and the settings become a verdict with an action."""

from typing import NamedTuple

from filterd.config import Settings
from filterd.mail.message import Message
from filterd.policy.rules import Match, Rules
from filterd.policy.verdict import SPAM_SCORE, TOP_SCORE, Action, Label, Verdict

# The string by which administrators test a filter's installation.
GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"


class Score(NamedTuple):
    """The classifier's word. With a `reason`, it had none."""

    points: float = 0.0
    probability: float = 0.0
    margin: float = 0.0
    reason: str = ""
    # Without any overlay. One correction can lift a score, and refused mail cannot be rescued.
    site_points: float = TOP_SCORE


class Policy:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rules = Rules(settings)

    def decide(self, message: Message, recipient: str, score: Score) -> Verdict:
        matches = list(self._rules.matching(recipient, message))
        foremost = [match for match in matches if match.rule.action or match.rule.threshold][:1]
        skip = _first(foremost, "skip")
        listed = _first(matches, "allow", "block")
        tag = _first(matches, "tag")
        threshold = next((match for match in matches if match.rule.threshold), None)
        required = (threshold and threshold.rule.threshold) or SPAM_SCORE
        if skip:
            return Verdict("unscored", required=required, rule=_name(skip))
        if listed:
            blocked = listed.rule.action == "block"
            score = score._replace(
                points=TOP_SCORE if blocked else 0.0, reason="", site_points=TOP_SCORE
            )
        elif message.mentions(GTUBE):
            score = Score(TOP_SCORE, 1.0, max(score.margin, 1.0), "gtube")
        label: Label = "spam" if score.points >= required else "unscored" if score.reason else "ham"
        return Verdict(
            label,
            score.points,
            score.probability,
            score.margin,
            required,
            self._action(score) if label == "spam" and not tag else Action.DELIVER,
            score.reason,
            ",".join(dict.fromkeys(_name(match) for match in (listed, tag, threshold) if match)),
            tag_only=tag is not None,
        )

    def _action(self, score: Score) -> Action:
        action, points = self._settings.action_on_spam, min(score.points, score.site_points)
        if action == "tag" or (action == "reject" and points < self._settings.reject_score):
            return Action.DELIVER
        return Action(action)


def _first(matches: list[Match], *actions: str) -> Match | None:
    return next((match for match in matches if match.rule.action in actions), None)


def _name(match: Match) -> str:
    return f"{match.rule.action or 'threshold'}:{match.number}"
