"""Connections to the next hop, kept for a moment after their clients have left.

Some clients connect anew for each message, which doubles its cost. Connections are kept only
under steady load, so a quiet filterd holds none of the next hop's processes.
"""

import asyncio
import time

from filterd.delivery.relay import Client

KEPT_SECONDS = 0.2
STEADY_LOAD = 20  # Clients in a row, each leaving within KEPT_SECONDS of the last.
# A server applies a new configuration only to new connections.
MAX_AGE_SECONDS = 10.0


class Spares:
    def __init__(self) -> None:
        self._kept: dict[Client, asyncio.TimerHandle] = {}
        self._streak = 0
        self._last_offer = 0.0

    def take(self) -> Client | None:
        if not self._kept:
            return None
        client, timer = self._kept.popitem()
        timer.cancel()
        return client

    def offer(self, client: Client) -> None:
        """Keep the connection, or end it."""
        now = time.monotonic()
        self._streak = self._streak + 1 if now - self._last_offer < KEPT_SECONDS else 0
        self._last_offer = now
        is_young = now - client.opened < MAX_AGE_SECONDS
        if self._streak >= STEADY_LOAD and client.is_at_rest and is_young:
            loop = asyncio.get_running_loop()
            self._kept[client] = loop.call_later(KEPT_SECONDS, self._expire, client)
        else:
            client.quit()

    def close(self) -> None:
        while client := self.take():
            client.quit()

    def _expire(self, client: Client) -> None:
        del self._kept[client]
        client.quit()
