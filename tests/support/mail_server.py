"""Twisted's SMTP server on loopback, as a program: it prints its port, and fills a folder.

It refuses mail to `unknown`, and to `busy` until the folder has a file named `free`.
"""

import json
import sys
from pathlib import Path

from twisted.internet import defer, reactor
from twisted.mail import smtp

FOLDER = Path(sys.argv[1])


class Message:
    def __init__(self, user):
        self.envelope, self.lines = {"from": str(user.orig), "to": str(user.dest)}, []
        self.lineReceived = self.lines.append

    def eomReceived(self):
        with (FOLDER / "inbox").open("a") as inbox:
            print(json.dumps(self.envelope | {"text": b"\n".join(self.lines).decode()}), file=inbox)
        return defer.succeed(None)

    def connectionLost(self):
        pass


class Server(smtp.ESMTP):
    def receivedHeader(self, helo, origin, recipients):
        return b"Received: by the test"

    def validateFrom(self, helo, origin):
        return origin

    def validateTo(self, user):
        if user.dest.local == b"unknown":
            raise smtp.SMTPBadRcpt(user)
        if user.dest.local == b"busy" and not (FOLDER / "free").exists():
            raise smtp.SMTPBadRcpt(user, 450, "try later")
        return lambda: Message(user)


factory = smtp.SMTPFactory()
factory.protocol = Server
print(reactor.listenTCP(0, factory, interface="127.0.0.1").getHost().port, flush=True)
reactor.run()
