"""filterd as a scikit-learn classifier of raw messages: what `filterd export` saves.

Exported files name this module and class, so renaming either breaks them.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from filterd.classifier import fitting
from filterd.classifier.labels import MINIMUM, SITE
from filterd.classifier.model import Model
from filterd.classifier.overlay import EMPTY, AnyOverlay, read_overlay
from filterd.config import FIT_SETTINGS, Settings
from filterd.errors import InputError
from filterd.evaluation.samples import example_of
from filterd.filter.scoring import Scorer
from filterd.filter.verdict import Policy, Verdict
from filterd.mailbox.files import without_preamble
from filterd.message.key import message_key
from filterd.message.parsing import parse
from filterd.message.wrapping import as_learned
from filterd.store.model_files import ModelFiles
from filterd.store.state import State

Messages = Iterable[bytes | str]

# All that shapes a verdict. The rest, such as a database's password, stays out of the file.
_EXPORTED_SETTINGS = *FIT_SETTINGS, "rules"


class SpamFilter(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies whole messages, given as bytes or str. Class 1 is spam, and 0 is ham.

    `settings` has the names of filterd's config. `user` is the recipient, for the rules in it.
    """

    def __init__(self, settings: Mapping[str, Any] | None = None, user: str = SITE) -> None:
        self.settings = settings
        self.user = user

    @classmethod
    def from_state(cls, settings: Settings, user: str = SITE) -> Self:
        """The live model with its overlays, as `check` uses them. Raises FilterdError."""
        files = ModelFiles(State(settings.state))
        site = files.site()
        if site is None or site.model is None:
            raise InputError(
                f"{settings.state} has no model to export; "
                f"run `filterd learn` on at least {MINIMUM} ham and {MINIMUM} spam first"
            )
        kept = {name: getattr(settings, name) for name in _EXPORTED_SETTINGS}
        overlays = files.overlay(SITE), files.personal_overlay(user) if user else None
        estimator = cls(msgspec.to_builtins(kept | {"model": site.model.kind}), user)
        return estimator._adopt(site.model, *overlays)

    def fit(self, X: Messages, y: ArrayLike) -> Self:
        """Learn these messages alone, in place of all that was learned before."""
        labels = np.asarray(y).tolist()
        if set(labels) != {0, 1}:
            raise ValueError("y must hold both 1 (spam) and 0 (ham), and nothing else")
        examples = {
            (key := message_key(raw)): example_of(as_learned(raw), bool(label), key)
            for raw, label in zip(_raw(X), labels, strict=True)
        }
        return self._adopt(fitting.fit(list(examples.values()), self._settings()))

    def predict(self, X: Messages) -> NDArray[np.int64]:
        return np.array([verdict.is_spam for verdict in self._verdicts(X)], np.int64)

    def predict_proba(self, X: Messages) -> NDArray[np.float64]:
        spam = np.array([verdict.probability for verdict in self._verdicts(X)])
        return np.column_stack([1 - spam, spam])

    def decision_function(self, X: Messages) -> NDArray[np.float64]:
        """The margin: spam from 0 up, unless a rule decides."""
        return np.array([verdict.margin for verdict in self._verdicts(X)])

    def _adopt(
        self, model: Model, common: AnyOverlay | None = None, personal: AnyOverlay | None = None
    ) -> Self:
        self.classes_ = np.array([0, 1])
        self.model_ = model.to_bytes()
        self.overlays_ = [(overlay or EMPTY).to_bytes() for overlay in (common, personal)]
        return self

    def _settings(self) -> Settings:
        return msgspec.convert(self.settings or {}, Settings)

    def _verdicts(self, messages: Messages) -> Iterator[Verdict]:
        check_is_fitted(self)
        model, policy = Model.from_buffer(memoryview(self.model_)), Policy(self._settings())
        common, personal = (read_overlay(memoryview(data)) for data in self.overlays_)
        for raw in _raw(messages):
            score = Scorer(message := parse(raw), model, common, raw).score(personal, self.user)
            yield policy.decide(message, self.user, score)


def _raw(messages: Messages) -> Iterator[bytes]:
    if isinstance(messages, str | bytes):
        raise ValueError("X must be a list of messages, not one message")
    for message in messages:
        if not isinstance(message, str | bytes):
            raise TypeError(f"a message must be bytes or str, not {type(message).__name__}")
        raw = message.encode("utf-8", "surrogateescape") if isinstance(message, str) else message
        yield without_preamble(raw)
