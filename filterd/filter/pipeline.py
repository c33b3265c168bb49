"""From a message's bytes to its verdicts. Every door and command scores through here.

It reads model files, never the database, and follows them as they change. Nothing that goes wrong
here keeps a message from delivery: it passes unscored, with the reason.
"""

import time
import traceback
from collections.abc import Callable, Iterable, Sequence

from filterd.classifier.labels import SITE
from filterd.classifier.model import Model
from filterd.classifier.overlay import AnyOverlay
from filterd.config import Settings
from filterd.errors import StoreError
from filterd.filter.scoring import Explanation, Scorer
from filterd.filter.verdict import Judgement, Policy, Score, Verdict
from filterd.message.address import Identity
from filterd.message.aliases import original_recipient
from filterd.message.key import message_key
from filterd.message.parsing import Message, parse
from filterd.message.submission import AS_RECEIVED, Arrival
from filterd.store import journal
from filterd.store.journal import JournalEntry
from filterd.store.model_files import ModelFiles
from filterd.store.state import State


class Pipeline:
    def __init__(
        self, settings: Settings, on_fault: Callable[[str], object], in_mailbox: bool = False
    ) -> None:
        """`on_fault` hears of each fault of the model files once. `in_mailbox` is as for Policy."""
        self.files = ModelFiles(State(settings.state))
        self._policy = Policy(settings, in_mailbox)
        self._on_fault = on_fault
        self._faults: set[str] = set()
        self._version = ""

    def judge(
        self,
        raw: bytes,
        recipients: Sequence[str] = (),
        arrival: Arrival = AS_RECEIVED,
        keyed: bool = True,
    ) -> Judgement:
        """Only a judgement that is `keyed` can go in the journal."""
        recipients = recipients or (SITE,)
        try:
            return self._judge(raw, recipients, arrival, message_key(raw) if keyed else b"")
        except Exception as error:
            verdicts = (Verdict("unscored", reason="error"),) * len(recipients)
            # The error's own text might quote the message.
            frames = traceback.extract_tb(error.__traceback__)[:-7:-1]
            where = ", from ".join(f"{f.filename}:{f.lineno} in {f.name}" for f in frames)
            return Judgement(
                verdicts, fault=f"scoring failed with {type(error).__name__} at {where}"
            )

    def _judge(
        self, raw: bytes, recipients: Sequence[str], arrival: Arrival, key: bytes
    ) -> Judgement:
        message, fault = parse(raw), ""
        try:
            model, reason = self._model(), "untrained"
        except StoreError as error:
            model, reason, fault = None, "no-model", self._report(error)
        if model is None:
            scores = [Score(reason=reason)] * len(recipients)
        else:
            scorer = Scorer(message, model, self._overlay(SITE), raw, arrival)
            scores = [scorer.score(self._personal(one), one) for one in recipients]
        alias = original_recipient(message) if arrival.is_expanded else ""
        verdicts = tuple(
            self._policy.decide(message, recipient, scored, alias=alias)
            for recipient, scored in zip(recipients, scores, strict=True)
        )
        message_id = "".join(message.headers("message-id")[:1])[:200]
        return Judgement(
            verdicts,
            message_id,
            self._version if model else "",
            fault,
            key,
            message.sender if key else "",
        )

    def explain(self, raw: bytes, recipient: str) -> Explanation | None:
        """None when there is no model to explain."""
        try:
            model = self._model()
        except StoreError:
            model = None
        if model is None:
            return None
        scorer = Scorer(parse(raw), model, self._overlay(SITE), raw)
        return scorer.explain(self._personal(recipient), recipient)

    def _model(self) -> Model | None:
        site = self.files.site()
        if site is None:
            return None
        if site.header.version != self._version:
            self._version = site.header.version
            self._faults.clear()
        return site.model

    def _overlay(self, owner: str) -> AnyOverlay | None:
        return self._if_sound(self.files.overlay, owner)

    def _personal(self, recipient: str) -> AnyOverlay | None:
        return self._if_sound(self.files.personal_overlay, recipient) if recipient else None

    def _if_sound(self, read: Callable[[str], AnyOverlay | None], name: str) -> AnyOverlay | None:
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
    message: Message, model: Model, common: AnyOverlay | None, personal: Iterable[AnyOverlay | None]
) -> list[Score]:
    """One score for each personal overlay, on top of the site's model and overlay."""
    scorer = Scorer(message, model, common)
    return [scorer.score(one) for one in personal]


def note_in_journal(
    state: State,
    judgement: Judgement,
    results: Sequence[tuple[str, Verdict, bool]],
    is_final: bool = True,
) -> None:
    """`results` has each recipient, their verdict, and whether filterd itself put it in Junk.

    A message that will be offered again is counted then.
    """
    now, entries = int(time.time()), []
    for recipient, one, is_filed in results:
        action = "filed" if is_filed else "tag" if one.tag_only else str(one.action)
        texts = (str(Identity.parse(recipient)), judgement.sender)
        user, sender = (
            text[:320].encode(errors="replace").decode().replace("\0", "") for text in texts
        )
        entries.append(
            JournalEntry(now, judgement.key, user, sender, one.label, one.score, one.reason, action)
        )
    journal.append(state, entries, judgement.shared.label if is_final else "")
