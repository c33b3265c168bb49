"""When each of this machine's learners was last heard from, and what it could not read."""

import contextlib
import json
import time

from filterd.config import DAY
from filterd.errors import StoreError
from filterd.store.state import State

DAEMON = "daemon"
STALLED_AFTER = 60.0
_WRITE_SECONDS = 10.0


class Heartbeat:
    def __init__(self, state: State, name: str) -> None:
        self._state, self._path = state, state.heartbeats / name
        self._heard, self._faults = 0.0, list[str]()

    def write(self, heard: float, faults: list[str]) -> None:
        if abs(heard - self._heard) >= _WRITE_SECONDS or faults != self._faults:
            self._heard, self._faults = heard, faults
            with contextlib.suppress(StoreError):  # The learner logs a state that is unwritable.
                self._state.write(self._path, json.dumps([heard, faults]).encode())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()


def learner_troubles(state: State) -> tuple[list[str], list[str]]:
    """The learners that have stalled, and the faults of those that run. Each is "cause; cure"."""
    stalls, faults = [], []
    for path in sorted(state.heartbeats.glob("[!.]*")):
        with contextlib.suppress(OSError, ValueError, TypeError):
            heard, found = json.loads(path.read_bytes())
            if (silence := time.time() - heard) < STALLED_AFTER:
                faults += found
            elif state.daemon_is_running() if path.name == DAEMON else silence < DAY:
                whose = "the daemon's learner" if path.name == DAEMON else "a `--follow` learner"
                stalls.append(
                    f"{whose} has stalled or was killed, {silence / 60:.0f} minute(s) ago; one "
                    "that hangs is replaced in two minutes, so if this lasts, restart it, or "
                    f"remove {path} if it is no longer wanted"
                )
    return stalls, faults
