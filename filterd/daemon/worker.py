"""A worker: one event loop that serves every door, and tells the supervisor that it still turns."""

import asyncio
import contextlib
import functools
import signal

import uvloop

from filterd.daemon.children import Report
from filterd.daemon.metrics import CounterRow
from filterd.daemon.plan import Plan
from filterd.filter.pipeline import Pipeline
from filterd.learning.teaching import teach
from filterd.log import Logger
from filterd.server.doors import Doors, Outcome
from filterd.store.state import State
from filterd.store.tally import count


def work(plan: Plan, counters: CounterRow, beat: float, log: Logger, report: Report) -> None:
    """Serve until SIGTERM, reporting every `beat` seconds."""
    uvloop.run(_serve(plan, counters, beat, log, report))


async def _serve(
    plan: Plan, counters: CounterRow, beat: float, log: Logger, report: Report
) -> None:
    settings, state = plan.settings, State(plan.settings.state)

    def observe(outcome: Outcome) -> None:
        counters.add((outcome.door, outcome.result))
        counters.add_duration(outcome.seconds)
        if outcome.next_hop_failed:
            counters.add("next_hop_failures")
        # A message that will be offered again is counted then.
        if outcome.verdict and outcome.result in ("delivered", "refused"):
            counters.add(outcome.verdict)
            count(state, outcome.verdict)

    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.set_exception_handler(
        lambda _, fault: log.error("bug", error=fault["message"], exc_info=fault.get("exception"))
    )
    pipeline = Pipeline(settings, lambda cause: log.error("model_fault", error=cause))
    pipeline.judge(b"", ())  # A damaged model shows in the log now, not at the first message.
    doors = Doors(settings, pipeline.judge, functools.partial(teach, settings), log, observe)
    for door in plan.doors:
        await doors.open(door.endpoint, door.sock)
    while not stop.is_set():
        report(ready=True)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), beat)
    closing = asyncio.create_task(doors.close())
    await asyncio.sleep(0)  # Now it accepts no more, and the next daemon may have the ports.
    for door in plan.doors:
        door.sock.close()
    await closing
