"""Twisted's SMTP server on loopback, as a program: it prints its port, and fills a folder.

It refuses mail to `unknown`, and to `busy` until the folder has a file named `free`. With a file
`server.pem` there, it offers STARTTLS, and takes mail only after a login as `batch` with `s3cret`.
As Postfix can, it refuses a recipient if the client or the sender has no full domain name.
"""

import json
import sys
from pathlib import Path

from twisted.cred import checkers, portal
from twisted.internet import defer, reactor, ssl
from twisted.mail import imap4, smtp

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
    def connectionMade(self):
        self.has_logged_in = False
        if (FOLDER / "server.pem").exists():
            self.ctx = ssl.PrivateCertificate.loadPEM((FOLDER / "server.pem").read_text()).options()
            self.challengers = {b"PLAIN": imap4.PLAINCredentials}
            accounts = checkers.InMemoryUsernamePasswordDatabaseDontUse()
            accounts.addUser(b"batch", b"s3cret")
            self.portal = portal.Portal(self, [accounts])
        super().connectionMade()

    def requestAvatar(self, name, mind, *interfaces):
        self.has_logged_in = self.startedTLS
        return smtp.IMessageDelivery, None, lambda: None

    def receivedHeader(self, helo, origin, recipients):
        return b"Received: by the test"

    def validateFrom(self, helo, origin):
        return origin

    def validateTo(self, user):
        if self.portal and not self.has_logged_in:
            raise smtp.SMTPBadRcpt(user, 530, "log in first")
        for kind, name in (("Helo command", user.helo[0]), ("Sender address", user.orig.domain)):
            if b"." not in name:
                raise smtp.SMTPBadRcpt(user, 504, f"{kind} rejected: need a full name")
        if user.dest.local == b"unknown":
            raise smtp.SMTPBadRcpt(user)
        if user.dest.local == b"busy" and not (FOLDER / "free").exists():
            raise smtp.SMTPBadRcpt(user, 450, "try later")
        return lambda: Message(user)


factory = smtp.SMTPFactory()
factory.protocol = Server
print(reactor.listenTCP(0, factory, interface="127.0.0.1").getHost().port, flush=True)
reactor.run()
