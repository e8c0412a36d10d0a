"""Stands between a caller and a daemon's socket, and can lose a reply."""

import asyncio
import socket as sockets
import struct
import threading
from contextlib import suppress

from chaos.users import being


class Relays:
    """The relays between callers and the daemons' sockets."""

    def __init__(self):
        self._doomed = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def add(self, entrance, socket):
        serving = asyncio.start_unix_server(lambda *line: self._serve(socket, *line), entrance)
        asyncio.run_coroutine_threadsafe(serving, self._loop).result()
        entrance.chmod(0o666)

    def lose_reply(self, method, patience_s):
        """The next call of this method is carried out, and its caller is cut off unanswered.

        Returns whether there was such a call in time.
        """
        return asyncio.run_coroutine_threadsafe(self._doom(method, patience_s), self._loop).result()

    async def _doom(self, method, patience_s):
        loss = self._doomed[method] = self._loop.create_future()
        await asyncio.wait([loss], timeout=patience_s)
        self._doomed.pop(method, None)
        return loss.done()

    async def _serve(self, socket, from_caller, to_caller):
        try:
            from_daemon, to_daemon = await asyncio.open_unix_connection(
                sock=_connect_as_peer(socket, to_caller.get_extra_info("socket"))
            )
        except OSError:
            to_caller.close()
            return
        asked = set()

        def note(request):
            asked.update(method for method in self._doomed if _asks_for(method, request))
            return True

        def may_pass(reply):
            # The forker's news of an end is no reply.
            if not asked or reply.startswith(b'{"ended"'):
                return True
            lost = asked & self._doomed.keys()
            asked.clear()
            if lost:
                self._doomed.pop(min(lost)).set_result(None)
            return not lost

        await asyncio.gather(
            _pump(from_caller, to_daemon, note), _pump(from_daemon, to_caller, may_pass)
        )


def _connect_as_peer(path, caller):
    """So that the kernel tells the daemon who has called the relay."""
    credentials = caller.getsockopt(sockets.SOL_SOCKET, sockets.SO_PEERCRED, 12)
    with sockets.socket(sockets.AF_UNIX) as line, being(struct.unpack("3i", credentials)[1]):
        line.setblocking(False)
        line.connect(str(path))
        return line.dup()


def _asks_for(method, request):
    """In JSON-RPC, or in a line to the forker."""
    name = f'"{method}"'.encode()
    return any(before + name in request for before in (b'"method":', b'"method": ', b"["))


async def _pump(reader, writer, may_pass):
    with suppress(OSError):
        while (data := await reader.read(2**18)) and may_pass(data):
            writer.write(data)
    writer.close()
