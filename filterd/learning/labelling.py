"""Labels that a person gives outright: by `learn`, an IMAPSieve script or spamd's TELL."""

import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator

from filterd.classifier.features.tokens import TOKENIZER_VERSION, tokenize
from filterd.classifier.labels import Label, Origin, is_bulk, sender_of
from filterd.config import Settings
from filterd.errors import InputError, TemporaryError
from filterd.filter.rules import Rules
from filterd.message.address import Identity
from filterd.message.key import message_key
from filterd.message.parsing import Message, parse
from filterd.store.connection import Store, open_store
from filterd.store.ledger import Run

BATCH = 1000
MOST_PROCESSES = 4  # More would wait for the one that writes the ledger.
_CHUNK_BYTES = 1_000_000
_CHUNKS_ALONE = 3  # A small job is done before a pool would have started.

Labelled = tuple[bytes, str, bool | None]  # The arguments of `label_for`.


def owner_named(user: str) -> str:
    if not user.isprintable() or len(user) > 320:
        raise InputError(f"{user[:40]!r} is not a user; give a login name or an address")
    return str(Identity.parse(user))


def label_for(raw: bytes, owner: str, spam: bool | None, message: Message | None = None) -> Label:
    if spam is None:
        return Label(owner, message_key(raw), None)
    message = message or parse(raw)
    facts = Origin.EXPLICIT, sender_of(message), message.delivered, TOKENIZER_VERSION
    return Label(owner, message_key(raw), spam, *facts, tokens=tokenize(message))


def record(store: Store, run: Run, labels: Iterable[Label]) -> int:
    """Of one owner. Says how many messages changed class. Others get a turn between batches."""
    changed, senders, count, labels = 0, set(), 0, iter(labels)
    while batch := list(itertools.islice(labels, BATCH)):
        senders |= {label.sender or label.key for label in batch}
        bulk = is_bulk(count := count + len(batch), len(senders))
        verdicts = store.journal.verdicts(batch[0].owner, [label.key for label in batch])
        for number, label in enumerate(batch):
            said = verdicts[label.key].verdict if label.key in verdicts else ""
            overrules = (said, label.spam) in (("ham", True), ("spam", False))
            origin = Origin.CORRECTION if overrules else Origin.EXPLICIT
            batch[number] = label._replace(origin=origin, bulk=bulk)
        with store.database.writing():
            changed += store.ledger.record(run, batch)
    return changed


def tell(settings: Settings, raw: bytes, user: str, spam: bool | None) -> bool:
    """Record one label that came through a door. The daemon's learner does the fitting."""
    owner = owner_named(user)
    if spam is not None and not Rules(settings).may_learn_from(owner):
        return False
    with open_store(settings) as store:
        return record(store, Run("spamd TELL"), [label_for(raw, owner, spam)]) > 0


def labels_for(messages: Iterable[Labelled]) -> Iterator[Label]:
    """On several cores, in order and in bounded memory."""
    chunks = _chunks(messages)
    for chunk in itertools.islice(chunks, _CHUNKS_ALONE):
        yield from _labels(chunk)
    if not (first := next(chunks, None)):
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    processes = min(os.cpu_count() or 1, MOST_PROCESSES)
    with ProcessPoolExecutor(processes, get_context("fork"), _end_with_parent) as pool:
        try:
            pending = deque([pool.submit(_labels, first)])
            for chunk in chunks:
                pending.append(pool.submit(_labels, chunk))
                if len(pending) > 4 * processes:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
        except BrokenExecutor:
            raise TemporaryError("a process that read mail was killed; learn again") from None


def _chunks(messages: Iterable[Labelled]) -> Iterator[list[Labelled]]:
    chunk, size = [], 0
    for message in messages:
        chunk.append(message)
        size += len(message[0]) + 1000
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _labels(chunk: list[Labelled]) -> list[Label]:
    return [label_for(*message) for message in chunk]


def _end_with_parent() -> None:
    """Even if that is killed outright, and without a traceback on Ctrl-C."""
    from multiprocessing import parent_process

    def wait() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(os.EX_TEMPFAIL)

    for stopping in signal.SIGINT, signal.SIGTERM:
        signal.signal(stopping, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()
