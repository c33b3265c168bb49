"""Holding messages while they arrive, in bounded memory.

A large message arrives into a nameless temporary file, and then waits its turn for memory. It
asks only once it is whole, so no two can wait for each other, and a slow sender holds up nobody.
A compressed one stays so until its turn: a few bytes must not take up much room.
"""

import asyncio
import contextlib
import tempfile
import zlib
from collections import deque
from collections.abc import AsyncIterator
from typing import IO

SMALL = 256 * 1024
# What a worker's large messages may take together. One that is larger goes alone.
BUDGET = 32 * 1024 * 1024


class MemoryBudget:
    """Memory for large messages, first come first served."""

    def __init__(self, patience: float, size: int = BUDGET) -> None:
        self._patience = patience
        self._size = self._free = size
        self._queue: deque[asyncio.Event] = deque()

    @contextlib.asynccontextmanager
    async def turn(self, size: int) -> AsyncIterator[None]:
        size = min(size, self._size)
        self._queue.append(ticket := asyncio.Event())
        try:
            async with asyncio.timeout(self._patience):
                while self._queue[0] is not ticket or size > self._free:
                    ticket.clear()
                    await ticket.wait()
        except TimeoutError:
            raise TimeoutError(f"waited {self._patience:g} seconds behind large messages") from None
        finally:
            self._queue.remove(ticket)
            self._call_next()
        self._free -= size
        try:
            yield
        finally:
            self._free += size
            self._call_next()

    def _call_next(self) -> None:
        if self._queue:
            self._queue[0].set()


class Spool:
    """One message. Writing never fails, since the sender must be heard out before it is told."""

    def __init__(self, budget: MemoryBudget, limit: int) -> None:
        self.size = self.unpacked_size = 0
        self.is_packed = False  # By zlib.
        self._budget = budget
        self._limit = limit
        self._pending = bytearray()
        self._file: IO[bytes] | None = None
        self._error: OSError | None = None

    @property
    def too_large(self) -> bool:
        return self.size > self._limit

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.too_large or self._error:
            self.close()
            return
        self._pending += data
        if len(self._pending) > SMALL:
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (see close)
                self._file.write(self._pending)
            except OSError as error:
                self._error = OSError(f"cannot hold a large message in TMPDIR: {error}")
            self._pending.clear()

    @contextlib.asynccontextmanager
    async def contents(self) -> AsyncIterator[bytes]:
        """The message, for the length of its turn. Raises OSError."""
        if self._error:
            raise self._error
        if (room := self.size + self.unpacked_size) <= SMALL:
            yield self._read_back()
            return
        async with self._budget.turn(room):
            yield await asyncio.to_thread(self._read_back)

    def close(self) -> None:
        self._pending.clear()
        if self._file:
            with contextlib.suppress(OSError):  # It flushes, and the disk may be full.
                self._file.close()
            self._file = None

    def _read_back(self) -> bytes:
        data = bytes(self._pending)
        if file := self._file:
            with file:
                file.write(data)
                file.seek(0)
                data = file.read(self.size)
        return zlib.decompress(data, bufsize=self.unpacked_size) if self.is_packed else data
