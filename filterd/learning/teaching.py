"""Labels that a person gives outright: by `learn`, an IMAPSieve script or spamd's TELL."""

from collections.abc import Iterable, Sequence

from filterd.classifier.features.tokens import TOKENIZER_VERSION, tokenize
from filterd.classifier.votes import Origin, sender_of
from filterd.config import Settings
from filterd.errors import InputError
from filterd.filter.rules import Rules
from filterd.message.address import Identity
from filterd.message.key import message_key
from filterd.message.marks import read_marks
from filterd.message.parsing import Message, parse
from filterd.store.connection import Store, open_store
from filterd.store.labels import Lesson, Sample
from filterd.store.ledger import Run

BATCH = 1000


def owner_named(user: str) -> str:
    if not user.isprintable() or len(user) > 320:
        raise InputError(f"{user[:40]!r} is not a user; give a login name or an address")
    return str(Identity.parse(user))


def sample_of(raw: bytes, message: Message) -> Sample:
    tokens = tokenize(message).to_bytes()
    return Sample(
        message_key(raw), sender_of(message), message.delivered, TOKENIZER_VERSION, tokens
    )


def lesson_from(raw: bytes, owner: str, spam: bool | None) -> Lesson:
    if spam is None:
        return Lesson(owner, Sample(message_key(raw)), None)
    message = parse(raw)
    overrules = read_marks(message).ours is (not spam)
    origin = Origin.CORRECTION if overrules else Origin.EXPLICIT
    return Lesson(owner, sample_of(raw, message), spam, origin)


def record(store: Store, run: Run, lessons: Iterable[Lesson]) -> int:
    """How many messages changed class. Other writers get a turn between batches."""
    changed = 0
    batch: list[Lesson] = []
    for lesson in lessons:
        batch.append(lesson)
        if len(batch) == BATCH:
            changed += _record_batch(store, run, batch)
            batch = []
    return changed + (_record_batch(store, run, batch) if batch else 0)


def _record_batch(store: Store, run: Run, batch: Sequence[Lesson]) -> int:
    with store.database.writing():
        return store.ledger.record(run, batch)


def teach(settings: Settings, raw: bytes, user: str, spam: bool | None) -> bool:
    """Record one label that came through a door. The daemon's keeper does the fitting."""
    owner = owner_named(user)
    if spam is not None and not Rules(settings).may_learn_from(owner):
        return False
    lesson = lesson_from(raw, owner, spam)
    with open_store(settings) as store:
        return record(store, Run("spamd TELL"), [lesson]) > 0
