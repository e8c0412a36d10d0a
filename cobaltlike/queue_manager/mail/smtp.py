"""Hands one mail to the site's SMTP server."""

import re
import smtplib
import socket
import ssl
from contextlib import closing, suppress
from email.message import EmailMessage
from email.utils import formatdate

from msgspec import Struct

from cobaltlike.config.mail import MailSettings
from cobaltlike.config.reader import SettingsError

_TIMEOUT_S = 20
_BAD_SYNTAX = 501
_LOGIN_REQUIRED = 530
#: Postfix objects to our host's name, or to the sender, only when it is given a recipient.
_ABOUT_US = re.compile(rb"(Helo command|Sender address|Client host) rejected")


class QueuedMail(Struct, frozen=True, gc=False):
    """One mail to one recipient, stored until a server takes it."""

    id: str  # Its Message-ID, by which a reader can tell one that was sent twice.
    time: float
    to: str
    subject: str
    body: str


class Refusal(Exception):
    """The server works, but does not take this mail."""

    def __init__(self, code: int, reply: bytes | str) -> None:
        super().__init__(f"{code} {reply if isinstance(reply, str) else reply.decode('latin-1')}")
        self.is_final = code >= 500


class MailServer:
    """The server that the settings name. Raises SettingsError for a file that cannot be read."""

    def __init__(self, settings: MailSettings) -> None:
        self._settings = settings
        self._password = settings.password()
        self._tls = _tls(settings)

    def send(self, mail: QueuedMail) -> None:
        """For a thread. Raises Refusal, or OSError if the trouble is not with this mail."""
        settings = self._settings
        sender = settings.sender
        sender = sender if "@" in sender else f"{sender}@{socket.getfqdn()}"
        with closing(smtplib.SMTP(str(settings.server), settings.port, None, _TIMEOUT_S)) as server:
            if self._tls:
                server.starttls(context=self._tls)
            if settings.user and self._password:
                server.login(settings.user, self._password.reveal())
            try:
                server.send_message(composed(mail, sender), sender, [mail.to])
            except smtplib.SMTPRecipientsRefused as error:
                code, reply = error.recipients[mail.to]
                if code == _LOGIN_REQUIRED or _ABOUT_US.search(reply):
                    raise smtplib.SMTPResponseException(code, reply) from None
                raise Refusal(code, reply) from None
            except smtplib.SMTPDataError as error:
                raise Refusal(error.smtp_code, error.smtp_error) from None
            with suppress(OSError):
                server.quit()


def composed(mail: QueuedMail, sender: str) -> EmailMessage:
    """Raises Refusal for a recipient or a subject that no header can hold."""
    message = EmailMessage()
    message["From"] = sender
    try:
        message["To"] = mail.to
        message["Subject"] = mail.subject
    except ValueError as error:
        raise Refusal(_BAD_SYNTAX, str(error)) from None
    message["Date"] = formatdate(mail.time, localtime=True)
    message["Message-ID"] = f"<{mail.id}@{sender.rpartition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.body, cte="quoted-printable")
    return message


def _tls(settings: MailSettings) -> ssl.SSLContext | None:
    """It checks the server's certificate, and the name in it."""
    if not (settings.starttls or settings.user or settings.ca_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        problem = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise SettingsError(f"mail.ca_file: cannot read {settings.ca_file}: {problem}") from None
    context.hostname_checks_common_name = False
    return context
