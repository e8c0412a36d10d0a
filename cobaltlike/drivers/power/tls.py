"""Which BMCs' certificates are believed."""

import re
from pathlib import Path
from typing import Any

from OpenSSL import SSL, crypto
from twisted.internet import ssl
from twisted.internet.interfaces import IOpenSSLClientConnectionCreator
from zope.interface import implementer  # type: ignore[import-untyped]

from cobaltlike.host.tls import ClientTls

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_OP_LEGACY_SERVER_CONNECT = 0x4


def read_authorities(file: Path) -> Any:
    """The certificates in a PEM file, as a trust root. Raises ValueError."""
    try:
        found = [ssl.Certificate.loadPEM(block) for block in _PEM.findall(file.read_bytes())]
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    except (crypto.Error, ValueError):
        raise ValueError(f"{file} holds a damaged certificate") from None
    if not found:
        raise ValueError(f"{file} holds no certificate in PEM format")
    return ssl.trustRootFromCertificates(found)


class Trust:
    """How a BMC's certificate is verified.

    Without a file, the authorities are those of the operating system.
    """

    def __init__(self, verify: bool, ca_file: Path | None, allows_old: bool) -> None:
        self._allows_old = allows_old
        self._verify = verify
        self._root = read_authorities(ca_file) if ca_file else None

    def options(self, host: str) -> Any:
        root = (self._root or ssl.platformTrust()) if self._verify else None
        old = _OldTls(root) if self._allows_old else None
        if self._verify:
            return ClientTls(host, self._root, old)
        return old or ssl.CertificateOptions(verify=False)


@implementer(IOpenSSLClientConnectionCreator)
class _OldTls:
    """Connections that also take TLS 1.0 and 1.1, weak ciphers, and small keys."""

    def __init__(self, trust_root: Any) -> None:
        options: Any = ssl.CertificateOptions(
            trustRoot=trust_root, insecurelyLowerMinimumTo=ssl.TLSVersion.TLSv1_0
        )
        self._context = options.getContext()
        self._context.set_min_proto_version(SSL.TLS1_VERSION)
        self._context.set_cipher_list(b"DEFAULT:@SECLEVEL=0")
        self._context.set_options(_OP_LEGACY_SERVER_CONNECT)

    def clientConnectionForTLS(self, protocol: Any) -> SSL.Connection:
        return SSL.Connection(self._context)
