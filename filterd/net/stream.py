"""One socket as a coroutine sees it, at a door or toward the next hop.

Every wait has a deadline, a client's waits have one together, the buffers are capped, and no peer
can keep the event loop to itself. Whatever ends the conversation is raised as a `Hangup`.
"""

import asyncio
import contextlib
import math
import ssl
import time
from collections.abc import Iterable
from typing import cast

from filterd.net.lines import SLICE_SIZE

READ_SIZE = 32 * 1024
_BUFFER_LIMIT = 4 * READ_SIZE
_READS_PER_TURN = 16
# At a stop, a client has this long to begin a message, and this long to finish sending it.
STOP_GRACE_RESTING = 1.0
STOP_GRACE_BUSY = 30.0
# A client's waits may add up to this many timeouts, and each so many bytes win a second back.
_PATIENCE, _LEAST_RATE = 2, 16 * 1024


class Hangup(ConnectionResetError):
    """The conversation is over. aiosmtpd's command loop ends on this base class."""


class Silence(Hangup):
    """The peer took too long."""


class Stopping(Hangup):
    """filterd is shutting down."""


class PeerError(Hangup):
    """The peer broke the protocol, or a limit."""


class Stream(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, timeout: float, message_limit: int = 0) -> None:
        self.timeout = timeout
        self._message_limit = self._bytes_due = message_limit
        self._patience = self._full_patience = math.inf
        self.busy = False  # Whether a message is in flight.
        self.secure = self.has_ended = False
        self._loop = asyncio.get_running_loop()
        self._input = bytearray()
        self._output: list[bytes] = []
        self._reading_paused = self._writing_paused = False
        self._reads = 0
        self._stopped_at = self._deadline = math.inf
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None

    @property
    def has_input(self) -> bool:
        return bool(self._input)

    @property
    def is_stopping(self) -> bool:
        return self._stopped_at < math.inf

    def start_clock(self, timeout: float | None = None) -> None:
        """From here to the next call, all waits share a deadline, which a trickle does not move."""
        self.timeout = timeout or self.timeout
        self._patience = self._full_patience = _PATIENCE * self.timeout
        self._bytes_due = self._message_limit

    async def read(self) -> bytes:
        """Whatever has arrived, up to READ_SIZE bytes."""
        deadline = await self._begin_read()
        while not self._input:
            await self._await_input(deadline)
        if len(self._input) > READ_SIZE:
            self._reads = _READS_PER_TURN  # A full block is a turn's work.
        return self._take(READ_SIZE)

    async def read_line(self, limit: int) -> bytes:
        """A whole line must arrive within the timeout, so a trickle gains nothing."""
        deadline = await self._begin_read()
        while (end := self._input.find(b"\n", 0, limit)) < 0:
            if len(self._input) >= limit:
                raise PeerError(f"line longer than {limit} bytes")
            await self._await_input(deadline)
        return self._take(end + 1)

    def unread(self, data: bytes) -> None:
        self._input[:0] = data

    def write(self, data: bytes) -> None:
        """Goes out at the next wait or `flush`, so pipelined replies share a packet."""
        self._output.append(data)

    async def write_slices(self, pieces: Iterable[bytes]) -> None:
        """Write a message, waiting for the peer after each full slice."""
        for piece in pieces:
            self.write(piece)
            if len(piece) >= SLICE_SIZE:
                await self.drain()

    def flush(self) -> None:
        if self._output and not self.transport.is_closing():
            self.transport.write(b"".join(self._output))
        self._output.clear()

    async def drain(self) -> None:
        """Flush, give other connections a turn, and wait until the peer keeps up."""
        self.flush()
        await asyncio.sleep(0)
        deadline = time.monotonic() + self.timeout
        while not self.transport.is_closing():
            if not self._writing_paused:
                return
            await self._wait(deadline)
        raise Hangup("connection closed")

    async def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """As the client if `server_name` is given, else as the server."""
        self.flush()
        # Text that came before the handshake may be anybody's (RFC 3207 section 4.2).
        self._input.clear()
        self._reading_paused = False
        try:
            transport = await self._loop.start_tls(
                self.transport,
                self,
                context,
                server_side=server_name is None,
                server_hostname=server_name,
                ssl_handshake_timeout=min(self.timeout, STOP_GRACE_BUSY),
            )
        except OSError as error:
            raise PeerError(f"TLS handshake failed: {error or 'connection closed'}") from error
        self.transport = cast(asyncio.Transport, transport)
        self.secure = True

    def stop(self) -> None:
        """Start the grace periods of a shutdown."""
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._cancel_timer()
        self._wake()

    async def finish(self) -> None:
        """Close, once the peer has taken all that was written or has had its time to."""
        try:
            self.flush()
            if not self.transport.is_closing() and self.transport.get_write_buffer_size():
                self.transport.set_write_buffer_limits(1, 0)
                with contextlib.suppress(Hangup):
                    await self.drain()
        finally:
            self.close()

    def close(self) -> None:
        self.flush()
        self._cancel_timer()
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # A peer that does not read would hold the socket for ever.
        else:
            self.transport.close()

    async def _begin_read(self) -> float:
        self._reads += 1
        if self._reads > _READS_PER_TURN or self._writing_paused:
            self._reads = 0
            await self.drain()
        now = time.monotonic()
        if now >= self._cutoff():
            raise Stopping("filterd is stopping")
        return now + self.timeout

    def _take(self, size: int) -> bytes:
        data = bytes(self._input[:size])
        del self._input[:size]
        return data

    async def _await_input(self, deadline: float) -> None:
        self.flush()
        if self.has_ended:
            raise Hangup("connection closed")
        if self._reading_paused:
            self._reading_paused = False
            self.transport.resume_reading()
        self._reads = 0
        await self._wait(deadline)

    def _cutoff(self) -> float:
        return self._stopped_at + (STOP_GRACE_BUSY if self.busy else STOP_GRACE_RESTING)

    async def _wait(self, deadline: float) -> None:
        now, cutoff = time.monotonic(), self._cutoff()
        if now >= cutoff:
            raise Stopping("filterd is stopping")
        if now >= deadline:
            raise Silence(f"timed out after {self.timeout:g} seconds")
        if self._patience <= 0:
            raise Silence(f"timed out after {self._full_patience:g} seconds of too little data")
        # One timer serves many waits: if it rings early, the caller's loop comes back here.
        deadline = min(deadline, cutoff, now + self._patience)
        if self._timer is None or deadline < self._deadline:
            self._cancel_timer()
            self._deadline = deadline
            self._timer = self._loop.call_later(deadline - now + 0.001, self._ring)
        self._waiter = self._loop.create_future()
        await self._waiter
        self._patience = min(self._patience - (time.monotonic() - now), self._full_patience)

    def _ring(self) -> None:
        self._timer = None
        self._wake()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._input += data
        self._bytes_due -= len(data)
        if self._bytes_due > 0:  # An endless message gains no time.
            self._patience += len(data) / _LEAST_RATE
        if len(self._input) >= _BUFFER_LIMIT and not self._reading_paused:
            self._reading_paused = True
            self.transport.pause_reading()
        self._wake()

    def eof_received(self) -> bool:
        self.has_ended = True
        self._wake()
        return not self.secure  # spamc half-closes and awaits its answer. TLS cannot half-close.

    def connection_lost(self, exc: Exception | None) -> None:
        self.has_ended = True
        self._wake()

    def pause_writing(self) -> None:
        self._writing_paused = True

    def resume_writing(self) -> None:
        self._writing_paused = False
        self._wake()
