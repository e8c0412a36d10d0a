"""TLS to a server whose certificate must name its host.

Twisted's own check accepts a certificate whose names it cannot read, such as one that has no
subjectAltName. The check here refuses whatever it cannot confirm.
"""

from functools import partial
from typing import Any

from OpenSSL import SSL, crypto
from service_identity import VerificationError
from service_identity.cryptography import (
    extract_patterns,
    verify_certificate_hostname,
    verify_certificate_ip_address,
)
from twisted.internet import ssl
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from twisted.python.failure import Failure
from zope.interface import implementer  # type: ignore[import-untyped]

from cobaltlike.parsing.addresses import as_ip


class WrongCertificate(Exception):
    """A trusted certificate does not name the host. The text follows "a certificate that"."""


@implementer(IOpenSSLClientConnectionCreator)
class ClientTls:
    """Makes connections to one host. Without a trust root, the operating system's is used."""

    def __init__(self, host: str, trust_root: Any, creator: Any = None) -> None:
        """A `creator` makes the connections in place of Twisted's, and has its own trust root."""
        self._host = host
        self._options: Any = creator or ssl.optionsForClientTLS(host, trustRoot=trust_root)

    def clientConnectionForTLS(self, protocol: Any) -> Any:
        connection = self._options.clientConnectionForTLS(protocol)
        connection.set_verify(SSL.VERIFY_PEER, partial(self._verify, protocol))
        return connection

    def _verify(
        self, protocol: Any, _: object, certificate: crypto.X509, error: int, depth: int, ok: int
    ) -> bool:
        """OpenSSL calls this for each certificate of the chain. The server's own has depth 0."""
        flaw = _flaw(certificate, self._host) if ok and depth == 0 else None
        if flaw:
            protocol.failVerification(Failure(WrongCertificate(flaw)))
            return False
        return bool(ok)


def _flaw(presented: crypto.X509, host: str) -> str | None:
    try:
        certificate = presented.to_cryptography()
        if not extract_patterns(certificate):
            return f"has no subjectAltName for {host}"
        verify = verify_certificate_ip_address if as_ip(host) else verify_certificate_hostname
        verify(certificate, host)
    except VerificationError:
        return f"is not for {host}"
    except Exception:  # The parsers raise errors of many kinds, and each must be a refusal.
        return "has a subjectAltName that is not valid"
    return None
