"""One milter connection. It carries many messages, with aborts between them.

A malformed packet ends the connection, and the MTA then applies its own default action.
"""

import contextlib
import re
import socket
from email.utils import formatdate

from filterd.net.envelope import Address, decode, encode
from filterd.net.stream import Hangup, PeerError, Stream
from filterd.server.milter import codec
from filterd.server.milter.codec import Command, Packet
from filterd.server.milter.message import MilterMessage
from filterd.server.record import Record
from filterd.server.services import Services

_MAX_ARGUMENT = 4096
# The MTA says nothing while its own client uploads. libmilter allows it two hours, as this does.
IDLE_FACTOR = 24
# A stranger chooses the HELO name, which must not pass for the rest of a Received header.
_NOT_IN_A_NAME = re.compile(r"[\x00-\x20\x7f();]")


def refusal(reason: str) -> bytes:
    """The protocol has no words for it before the negotiation."""
    return b""


async def serve(services: Services, stream: Stream, client: str) -> None:
    session, reader = _MilterSession(services, stream, client), codec.PacketReader()
    try:
        while True:
            for packet in reader.feed(await stream.read()):
                if packet.command is Command.QUIT:
                    return
                await session.take(packet)
            _acknowledge_now(stream)
    except Hangup as hangup:
        if session.message:
            session.message.record.error = str(hangup)
        raise
    finally:
        session.end_message()


def _acknowledge_now(stream: Stream) -> None:
    """With no reply to carry our ACK, the MTA's next small packet would wait 40 ms for it."""
    if hasattr(socket, "TCP_QUICKACK") and not stream.transport.is_closing():
        with contextlib.suppress(OSError):  # A Unix socket has no such option.
            sock = stream.transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


class _MilterSession:
    def __init__(self, services: Services, stream: Stream, client: str) -> None:
        self.message: MilterMessage | None = None
        self._services = services
        self._stream = stream
        self._client = client
        self._terms: codec.Terms | None = None
        self._mta = services.hostname
        self._peer_name = self._peer_address = self._helo = self._queue_id = ""
        self._logged_in = self._outbound = False

    async def take(self, packet: Packet) -> None:
        if packet.command is Command.NEGOTIATE:
            reroutes = self._services.settings.action_on_spam in ("folder", "redirect")
            self._terms = codec.Terms.agree(packet, reroutes)
            self._stream.write(codec.negotiated(self._terms))
            self._stream.timeout = IDLE_FACTOR * self._services.settings.idle_timeout
        elif self._terms is None:
            raise PeerError(f"milter {packet.command.name} packet came before the negotiation")
        elif packet.command is Command.MACROS:
            self._note_macros(codec.parse_macros(packet))
        elif packet.command in (Command.ABORT, Command.NEXT_CLIENT):
            self.end_message()
            self._logged_in, self._queue_id = False, ""
            if packet.command is Command.NEXT_CLIENT:
                self._peer_name = self._peer_address = self._helo = ""
        elif packet.command is Command.END and not self._outbound:
            message = self._open_message(packet)
            message.add_body(packet.data)
            self._stream.write(await message.conclude())
            self._stream.flush()
            self.end_message()
            self._queue_id = ""
        else:
            reply = self._step(packet, self._terms)
            if self._terms.awaits_reply(packet.command):
                self._stream.write(reply)

    def end_message(self) -> None:
        message, self.message = self.message, None
        self._stream.busy = self._outbound = False
        if message:
            message.record.queue_id = self._queue_id
            message.finish()

    def _step(self, packet: Packet, terms: codec.Terms) -> bytes:
        match packet.command:
            case Command.CONNECT:
                self._peer_name, self._peer_address = codec.parse_connect(packet)
            case Command.HELO:
                self._helo = _argument(packet)
            case Command.MAIL:
                return self._begin_message(Address(_argument(packet)), terms)
            case _ if self._outbound:
                return codec.ACCEPT
            case Command.RCPT:
                return self._open_message(packet).add_recipient(_argument(packet))
            case Command.HEADER:
                self._open_message(packet).add_header(*packet.strings(2)[:2])
            case Command.BODY:
                self._open_message(packet).add_body(packet.data)
        return codec.CONTINUE

    def _begin_message(self, sender: Address, terms: codec.Terms) -> bytes:
        self.end_message()
        self._outbound, self._logged_in = self._logged_in, False
        if self._outbound:
            return codec.ACCEPT
        record = Record("milter", self._client, sender.address)
        self.message = MilterMessage(self._services, terms, record, self._received())
        self._stream.busy = True
        return codec.CONTINUE

    def _open_message(self, packet: Packet) -> MilterMessage:
        if self.message is None:
            raise PeerError(f"milter {packet.command.name} packet came before MAIL")
        return self.message

    def _note_macros(self, macros: dict[str, str]) -> None:
        self._mta = macros.get("j") or self._mta
        self._queue_id = macros.get("i", "")[:64] or self._queue_id
        self._logged_in = self._logged_in or bool(macros.get("auth_authen"))

    def _received(self) -> bytes:
        """The header that the MTA adds but does not show: every other door scores it."""
        if not self._peer_address:
            return b""
        name = "unknown" if self._peer_name.startswith("[") else self._peer_name
        address = ("IPv6:" if ":" in self._peer_address else "") + self._peer_address
        helo, name, address, mta = (
            _NOT_IN_A_NAME.sub("?", word[:255])
            for word in (self._helo or name, name, address, self._mta)
        )
        date = formatdate()
        return encode(f"Received: from {helo} ({name} [{address}]) by {mta} with ESMTP; {date}\r\n")


def _argument(packet: Packet) -> str:
    if len(argument := packet.strings(1)[0]) > _MAX_ARGUMENT:
        raise PeerError(f"milter {packet.command.name} argument is over {_MAX_ARGUMENT} bytes")
    return decode(argument)
