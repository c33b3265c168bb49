"""Binding listening sockets, and telling when two addresses are one."""

import contextlib
import errno
import ipaddress
import os
import socket
import stat

from filterd.config import Endpoint
from filterd.errors import UnavailableError

_BACKLOG = 4096  # Connections wait here through a restart or the first learning.
_CURES = {
    errno.EADDRINUSE: "stop the program that listens there, or choose another address",
    errno.EACCES: "choose a port above 1023, or a folder that this account may write in",
    errno.ENOENT: "make the socket's folder first",
    errno.EEXIST: "it is not a socket, so move it away or choose another path",
}


def bind(endpoint: Endpoint) -> socket.socket:
    try:
        if endpoint.path:
            return _bind_path(endpoint.path)
        family, address = min(_resolve(endpoint))  # IPv4 first, which every client tries.
        return socket.create_server((address, endpoint.port), family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        cure = _CURES.get(number, "name an address of this machine")
        raise UnavailableError(f"cannot listen on {endpoint}: {cause}; {cure}") from None


def _bind_path(path: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISSOCK(os.lstat(path).st_mode):
            raise OSError(errno.EEXIST, path)
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)  # Left by a daemon that was killed.
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.bind(path)
        # As open as a loopback port, so that any MTA's account connects. The folder limits it.
        os.chmod(path, 0o666)
        sock.listen(_BACKLOG)
    except OSError:
        sock.close()
        raise
    return sock


def address_of(sock: socket.socket, protocol: str) -> Endpoint:
    address = sock.getsockname()
    if sock.family == socket.AF_UNIX:
        return Endpoint(protocol, path=os.fsdecode(address).replace("\0", "@"))
    return Endpoint(protocol, address[0], address[1])


def reaches(target: Endpoint, listener: Endpoint) -> bool:
    """Whether a connection to `target` would arrive at `listener`."""
    if target.path or listener.path:
        both = target.path and listener.path
        return bool(both) and os.path.realpath(target.path) == os.path.realpath(listener.path)
    if target.port != listener.port or not target.port:
        return False
    try:
        targets, listeners = _resolve(target), _resolve(listener)
    except (OSError, UnicodeError):
        return target.host == listener.host
    wildcards = {family for family, host in listeners if ipaddress.ip_address(host).is_unspecified}
    return bool(targets & listeners) or any(
        family in wildcards and _is_ours(family, host) for family, host in targets
    )


def _resolve(endpoint: Endpoint) -> set[tuple[socket.AddressFamily, str]]:
    found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    return {(family, str(address[0])) for family, _, _, _, address in found}


def _is_ours(family: socket.AddressFamily, host: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(family) as trial:
        trial.bind((host, 0))
        return True
    return False
