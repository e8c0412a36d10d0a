"""Whether a daemon could listen where its settings say."""

import errno
import socket
from contextlib import suppress

from cobaltlike.component.main import port_file
from cobaltlike.config.network import identity_of
from cobaltlike.config.settings import Settings
from cobaltlike.host.sockets import listener_pid


def listening_problem(settings: Settings, daemon: str, address: str, port: int) -> str | None:
    """A port that the running daemon has already is no problem."""
    try:
        _try_to_bind(address, port)
    except OSError as error:
        if not (error.errno == errno.EADDRINUSE and _has_port(settings, daemon, port)):
            return f"cannot listen on {address} port {port}: {error.strerror}"
    return None


def callback_problem(settings: Settings) -> str | None:
    callback = settings.system.callback
    return listening_problem(settings, "system", callback.address, callback.port)


def lives_here(settings: Settings, daemon: str) -> bool:
    """Whether the settings put a daemon on this host. The forker goes with the system daemon."""
    if settings.network is None:
        return True
    host = settings.network.endpoint("system" if daemon == "forker" else identity_of(daemon)).host
    with suppress(OSError, UnicodeError):
        for *_, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with suppress(OSError):
                _try_to_bind(str(address[0]), 0)
                return True
    return False


def _has_port(settings: Settings, daemon: str, port: int) -> bool:
    with suppress(OSError):
        is_listed = str(port) in port_file(settings, daemon).read_text().split()
        return is_listed and listener_pid(settings.run_dir, daemon) is not None
    return False


def _try_to_bind(address: str, port: int) -> None:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        trial.bind((address, port))
