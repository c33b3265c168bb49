"""From a message's bytes to its verdicts. Every door and command scores through here.

It reads model files, never the database, and follows them as they change. Nothing that goes wrong
here keeps a message from delivery: it passes unscored, with the reason.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from filterd.classifier.features.tokens import Tokens, token_names, tokenize
from filterd.classifier.model import Model
from filterd.classifier.overlay import Overlay
from filterd.classifier.votes import SITE, sender_of
from filterd.config import Settings
from filterd.errors import StoreError
from filterd.filter.verdict import Judgement, Policy, Score, Verdict
from filterd.message.parsing import Message, parse
from filterd.store.model_files import ModelFiles
from filterd.store.state import State


class Explanation(NamedTuple):
    """The token weights and the bias sum to the margin, and so do the two shares."""

    tokens: list[tuple[str, float]]  # The weightiest first.
    bias: float
    site_share: float
    user_share: float


class Pipeline:
    def __init__(self, settings: Settings, on_fault: Callable[[str], object]) -> None:
        """`on_fault` hears of each fault of the model files once."""
        self._files = ModelFiles(State(settings.state))
        self._policy = Policy(settings)
        self._on_fault = on_fault
        self._faults: set[str] = set()
        self._version = ""

    def judge(self, raw: bytes, recipients: Sequence[str] = ()) -> Judgement:
        recipients = recipients or (SITE,)
        try:
            return self._judge(parse(raw), recipients)
        except Exception as error:
            verdicts = (Verdict("unscored", reason="error"),) * len(recipients)
            # The error's own text might quote the message.
            return Judgement(verdicts, fault=f"scoring failed with {type(error).__name__}")

    def _judge(self, message: Message, recipients: Sequence[str]) -> Judgement:
        fault = ""
        try:
            model, reason = self._model(), "untrained"
        except StoreError as error:
            model, reason, fault = None, "no-model", self._report(error)
        if model is None:
            scores = [Score(reason=reason)] * len(recipients)
        else:
            scores = score(message, model, self._overlay(SITE), map(self._personal, recipients))
        verdicts = tuple(
            self._policy.decide(message, recipient, scored)
            for recipient, scored in zip(recipients, scores, strict=True)
        )
        message_id = "".join(message.headers("message-id")[:1])[:200]
        return Judgement(verdicts, message_id, self._version if model else "", fault)

    def explain(self, raw: bytes, recipient: str) -> Explanation | None:
        """None when there is no model to explain."""
        try:
            model = self._model()
        except StoreError:
            model = None
        if model is None:
            return None
        message = parse(raw)
        tokens = tokenize(message)
        site = model.contributions(tokens) + _shares(self._overlay(SITE), tokens, message)
        user = _shares(self._personal(recipient), tokens, message)
        names = token_names(message)
        weights = [
            (names.get(token, f"#{token:08x}"), weight)
            for token, weight in zip(tokens.hashes.tolist(), (site + user).tolist(), strict=True)
            if weight
        ]
        weights.sort(key=lambda named: -abs(named[1]))
        return Explanation(weights, model.bias, float(site.sum()) + model.bias, float(user.sum()))

    def _model(self) -> Model | None:
        site = self._files.site()
        if site is None:
            return None
        if site.header.version != self._version:
            self._version = site.header.version
            self._faults.clear()
        return site.model

    def _overlay(self, owner: str) -> Overlay | None:
        return self._if_sound(self._files.overlay, owner)

    def _personal(self, recipient: str) -> Overlay | None:
        return self._if_sound(self._files.personal_overlay, recipient) if recipient else None

    def _if_sound(self, read: Callable[[str], Overlay | None], name: str) -> Overlay | None:
        try:
            return read(name)
        except StoreError as error:
            self._report(error)
            return None

    def _report(self, error: StoreError) -> str:
        if (fault := str(error)) not in self._faults:
            self._faults.add(fault)
            self._on_fault(fault)
        return fault


def score(
    message: Message, model: Model, common: Overlay | None, personal: Iterable[Overlay | None]
) -> list[Score]:
    """One score for each personal overlay, on top of the site's model and overlay."""
    tokens = tokenize(message)
    site = model.margin(tokens)
    shared, site_points = site + _lift(common, tokens, message), model.points(site)
    margins = [shared + _lift(overlay, tokens, message) for overlay in personal]
    return [Score(model.points(m), model.probability(m), m, "", site_points) for m in margins]


def _shares(overlay: Overlay | None, tokens: Tokens, message: Message) -> NDArray[np.float64]:
    if overlay is None:
        return np.zeros(len(tokens.hashes))
    return overlay.contributions(tokens, sender_of(message))


def _lift(overlay: Overlay | None, tokens: Tokens, message: Message) -> float:
    # Most overlays are empty.
    return float(_shares(overlay, tokens, message).sum()) if overlay and overlay.size else 0.0
