"""One spamd connection: a request, a reply, and the end. Any fault is a one-line error reply."""

import asyncio
import contextlib
import os

from filterd.delivery.lines import SLICE_SIZE, Chunks, slices
from filterd.delivery.wire import Hangup, PeerError, Silence, Stopping, Wire
from filterd.errors import FilterdError
from filterd.protocols.record import Record
from filterd.protocols.services import Services
from filterd.protocols.spamd import codec
from filterd.protocols.spamd.codec import BadRequest, Request
from filterd.protocols.spool import Spool
from filterd.protocols.stamping import prepare

_EX_TIMEOUT = 79  # SpamAssassin's addition to sysexits.
_LINGER = 2.0
_CLASSES = {"spam": True, "ham": False}


def refusal(reason: str) -> bytes:
    return codec.failure(os.EX_TEMPFAIL, reason)


async def serve(services: Services, wire: Wire, client: str) -> None:
    try:
        request = await _read_request(wire)
        if request.verb == "PING":
            wire.write(codec.PONG)
        elif request.verb == "TELL":
            await _tell(services, wire, client, request)
        elif request.verb != "SKIP":
            await _score(services, wire, client, request)
    except BadRequest as error:
        wire.write(codec.failure(error.code, str(error)))
        await _linger(wire)
        raise
    except Silence as error:
        wire.write(codec.failure(_EX_TIMEOUT, str(error)))
    except Stopping as error:
        wire.write(refusal(str(error)))
    else:
        if wire.has_input or request.verb == "PING":
            await _linger(wire)


async def _read_request(wire: Wire) -> Request:
    reader = codec.HeadReader()
    try:
        async with asyncio.timeout(wire.timeout):
            while not (found := reader.feed(await wire.read())):
                pass
    except TimeoutError:
        raise Silence(f"no request within {wire.timeout:g} seconds") from None
    wire.unread(found[1])
    wire.busy = True
    return found[0]


async def _read_message(services: Services, wire: Wire, request: Request, spool: Spool) -> None:
    reader = codec.BodyReader(request, services.settings.max_message_size)
    while reader.wants_more and (block := await _read_or_end(wire)):
        for number, piece in enumerate(reader.feed(block)):
            spool.write(piece)
            if number:  # One packed block can make a thousand pieces.
                await asyncio.sleep(0)
    reader.end()


async def _read_or_end(wire: Wire) -> bytes:
    try:
        return await wire.read()
    except (Silence, Stopping):
        raise
    except Hangup:
        return b""


async def _score(services: Services, wire: Wire, client: str, request: Request) -> None:
    record = Record("spamd", client)
    try:
        with contextlib.closing(services.new_spool()) as spool:
            await _read_message(services, wire, request, spool)
            async with spool.contents() as raw:
                record.size = len(raw)
                record.note_queue_id(raw)
                record.judgement = services.judge(raw, [request.user] if request.user else [])
                verdict = record.judgement.shared
                body: Chunks = [codec.summary(request, verdict)]
                if request.verb in ("PROCESS", "HEADERS"):
                    prefix = services.settings.header_prefix
                    message = await prepare(raw, prefix)
                    show = message.whole if request.verb == "PROCESS" else message.head
                    body = show(verdict.headers(prefix))
                head = codec.verdict_head(request, verdict, sum(map(len, body)))
                await _send(wire, [head, *body])
        record.result = "delivered"
    except Hangup as hangup:
        record.result = "refused" if isinstance(hangup, PeerError) else "aborted"
        record.error = str(hangup)
        raise
    except Exception as error:
        record.result, record.error = "deferred", services.explain(error)
        wire.write(refusal("The spam filter cannot score mail just now"))
    finally:
        # What is done about spam is the client's choice.
        shared = record.judgement.shared if record.judgement else None
        record.note_recipient(request.user, shared, action="")
        services.finish(record)


async def _tell(services: Services, wire: Wire, client: str, request: Request) -> None:
    if client not in services.teachers:
        raise BadRequest(f"TELL is refused: {client} is not in learning_clients", os.EX_UNAVAILABLE)
    sets, removes = request.names_local("set"), request.names_local("remove")
    label = request.headers.get("message-class", "").lower()
    if sets and (removes or label not in _CLASSES):
        raise BadRequest("Bad header line: Set needs Message-class: spam or ham, and no Remove")
    with contextlib.closing(services.new_spool()) as spool:
        await _read_message(services, wire, request, spool)
        if not sets and not removes:
            return wire.write(codec.success())  # It is for remote databases, and we have none.
        fields = {"user": request.user, "label": label if sets else "forget", "client": client}
        try:
            async with spool.contents() as raw:
                changed = await asyncio.get_running_loop().run_in_executor(
                    services.teaching_thread,
                    services.teach,
                    raw,
                    request.user,
                    _CLASSES[label] if sets else None,
                )
        except Exception as error:
            cause = str(error) if isinstance(error, FilterdError) else services.explain(error)
            services.log.error("tell_failed", **fields, error=cause)
            return wire.write(refusal("The label was not recorded; filterd's log says why"))
    services.log.info("told", **fields, changed=changed)
    done = ["DidSet: local" if sets else "DidRemove: local"] if changed else []
    return wire.write(codec.success(*done))


async def _send(wire: Wire, chunks: Chunks) -> None:
    for piece in slices(chunks):
        wire.write(piece)
        if len(piece) >= SLICE_SIZE:
            await wire.drain()
    wire.flush()


async def _linger(wire: Wire) -> None:
    """Closing with input unread resets the connection, which can destroy our reply."""
    wire.flush()
    with contextlib.suppress(OSError):
        if not wire.transport.is_closing():
            wire.transport.write_eof()
        async with asyncio.timeout(_LINGER):
            while True:
                await wire.read()
