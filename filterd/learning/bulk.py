"""Turning many messages into lessons on several cores, in order and in bounded memory."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from filterd.errors import TemporaryError
from filterd.learning.teaching import lesson_from
from filterd.store.labels import Lesson

MOST_PROCESSES = 4  # More would wait for the one that writes the ledger.
_PARCEL_BYTES = 1_000_000
_PARCELS_ALONE = 3  # A small job is done before a pool would have started.


class Labelled(NamedTuple):
    raw: bytes
    owner: str
    spam: bool | None


def lessons_from(messages: Iterable[Labelled]) -> Iterator[Lesson]:
    parcels = _parcels(messages)
    for parcel in itertools.islice(parcels, _PARCELS_ALONE):
        yield from _lessons(parcel)
    if not (first := next(parcels, None)):
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    from filterd.learning.children import end_with_parent

    processes = min(os.cpu_count() or 1, MOST_PROCESSES)
    with ProcessPoolExecutor(processes, get_context("fork"), end_with_parent) as pool:
        try:
            pending = deque([pool.submit(_lessons, first)])
            for parcel in parcels:
                pending.append(pool.submit(_lessons, parcel))
                if len(pending) > 4 * processes:
                    yield from pending.popleft().result()
            for future in pending:
                yield from future.result()
        except BrokenExecutor:
            raise TemporaryError("a process that read mail was killed; learn again") from None


def _parcels(messages: Iterable[Labelled]) -> Iterator[list[Labelled]]:
    parcel, size = [], 0
    for message in messages:
        parcel.append(message)
        size += len(message.raw) + 1000
        if size >= _PARCEL_BYTES:
            yield parcel
            parcel, size = [], 0
    if parcel:
        yield parcel


def _lessons(parcel: list[Labelled]) -> list[Lesson]:
    return [lesson_from(*message) for message in parcel]
