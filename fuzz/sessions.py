"""A whole connection to a door, played from bytes with no socket."""

import asyncio
import contextlib

from filterd.config import Settings
from filterd.delivery.envelope import OK
from filterd.delivery.outlet import Receipt
from filterd.delivery.wire import Hangup, Wire
from filterd.policy.verdict import Action, Judgement, Verdict
from filterd.protocols.services import Services

_LOOP = asyncio.new_event_loop()


class _Transport(asyncio.Transport):
    def __init__(self):
        super().__init__()
        self.written = b""

    def write(self, data):
        self.written += data

    def write_eof(self):
        pass

    def is_closing(self):
        return False

    def get_extra_info(self, name, default=None):
        raise OSError(f"there is no {name}")


class _Outlet:
    answers_as_one = has_one_mailbox = False

    async def begin(self, origin):
        return await self.add(origin.sender)

    async def add(self, party):
        spelled = " ".join((party.with_detail("Junk").path, *party.parameters))
        assert not set(spelled) & set("\r\n\0"), "a command could be injected"
        return Receipt(OK)

    async def send(self, parcel, recipients):
        return [Receipt(OK)] * len(recipients)

    def close(self):
        pass


class _Services(Services):
    """Remembers the bugs that a door would otherwise turn into a 4xx."""

    bugs = ()

    def new_outlet(self):
        return _Outlet()

    def explain(self, error):
        self.bugs = (error,)
        return ""


class _Log:
    def info(self, event, **fields):
        pass

    warning = info


def _judge(raw, recipients):
    return Judgement((Verdict("spam", 9.0, action=Action.FOLDER),) * max(len(recipients), 1))


_SETTINGS = Settings(spam_action="folder", max_message_size=100_000)
_SERVICES = _Services(_SETTINGS, _judge, lambda *label: True, _Log(), lambda outcome: None)


def converse(serve, stream):
    """What the door says to a client that sends `stream` and hangs up. A bug is raised."""

    async def play():
        wire, transport = Wire(60), _Transport()
        transport.pause_reading = transport.resume_reading = lambda: None
        wire.connection_made(transport)
        wire.data_received(stream)
        wire.eof_received()
        with contextlib.suppress(Hangup):
            await serve(_SERVICES, wire, "127.0.0.1")
        wire.flush()
        return transport.written

    _SERVICES.bugs = ()
    said = _LOOP.run_until_complete(play())
    for bug in _SERVICES.bugs:
        raise bug
    return said
