"""The connections of the dashboard and of the image store's downloads."""

from twisted.internet.address import IPv4Address
from twisted.internet.error import ConnectionLost
from twisted.internet.protocol import Factory
from twisted.internet.ssl import CertificateOptions
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.python.failure import Failure

from cobaltlike.component.rpc.connection_limits import ConnectionLimits
from cobaltlike.component.web_channel import LimitedChannel


class Wire(StringTransport):
    def setTcpNoDelay(self, is_on):
        pass


def connected():
    clock = Clock()
    channel = LimitedChannel("192.0.2.7", ConnectionLimits(), clock)
    factory = TLSMemoryBIOFactory(
        CertificateOptions(), False, Factory.forProtocol(lambda: channel), clock
    )
    tls = factory.buildProtocol(IPv4Address("TCP", "192.0.2.7", 1024))
    tls.makeConnection(wire := Wire())
    return channel, tls, wire


def test_hanging_up_aborts_the_connection():
    channel, _, wire = connected()
    channel.hang_up()
    assert wire.disconnected


def test_hanging_up_on_a_client_that_has_gone_does_nothing():
    channel, tls, wire = connected()
    tls.connectionLost(Failure(ConnectionLost()))
    channel.hang_up()
    assert not wire.disconnected
