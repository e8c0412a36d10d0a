"""A connection to an RPC server, with no socket."""

from twisted.internet.error import ConnectionDone
from twisted.internet.testing import StringTransport
from twisted.python.failure import Failure

PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "params": ["pong"]}'


def head(length, authorization=""):
    lines = ["POST /RPC2 HTTP/1.1", "Content-Type: application/json", f"Content-Length: {length}"]
    lines += [f"Authorization: {authorization}"] * bool(authorization)
    return "\r\n".join([*lines, "", ""]).encode()


class Line(StringTransport):
    def __init__(self, world, server, caller):
        super().__init__()
        self.world, self.caller = world, caller
        self.protocol = server.buildProtocol(None)
        self.protocol.makeConnection(self)

    def send(self, data):
        self.clear()
        self.protocol.dataReceived(data)
        self.world.wait(0)
        return self.value().decode()

    def ping(self, token=""):
        return self.send(head(len(PING), token and f"Bearer {token}") + PING)

    def close(self):
        self.protocol.connectionLost(Failure(ConnectionDone()))
