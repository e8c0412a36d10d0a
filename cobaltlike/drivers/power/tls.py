"""Which BMCs' certificates are believed."""

import re
from pathlib import Path
from typing import Any

from OpenSSL import crypto
from twisted.internet import ssl

from cobaltlike.host.tls import ClientTls

_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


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

    def __init__(self, verify: bool, ca_file: Path | None) -> None:
        self._verify = verify
        self._root = read_authorities(ca_file) if ca_file else None

    def options(self, host: str) -> Any:
        if self._verify:
            return ClientTls(host, self._root)
        return ssl.CertificateOptions(verify=False)
