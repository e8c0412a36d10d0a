"""What one daemon needs in order to speak TLS, read once at its start."""

from typing import Any

from OpenSSL import SSL, crypto
from twisted.internet import ssl
from twisted.internet.error import VerifyError

from cobaltlike.config.network import Network
from cobaltlike.faults import Fault
from cobaltlike.host.tls import ClientTls
from cobaltlike.host.tokens import digest_of

#: OpenSSL's option to use ChaCha20 with a client that lists it first, as one without AES-NI does.
_PRIORITIZE_CHACHA = 1 << 21


class Credentials:
    """A daemon's certificate, key and token, and what it needs to verify the other daemons."""

    def __init__(self, network: Network, daemon: str) -> None:
        files = network.files
        self.network = network
        self.token = files.read_token(daemon)
        self.daemons = files.read_digests()
        if self.daemons.get(digest_of(self.token)) != daemon:
            problem = f"{files.token(daemon)} is not the token that {files.digests} knows"
            raise Fault(f"{problem}; copy both from where 'cobaltlike init' last ran")
        file = files.authority
        try:
            self._authority = ssl.Certificate.loadPEM(files.read(file).encode())
            own = ssl.PrivateCertificate.loadPEM(files.read(file := files.key(daemon)))
            self.as_server: Any = own.options()
            self.as_server.getContext().set_options(_PRIORITIZE_CHACHA)
        except (crypto.Error, SSL.Error, ValueError, VerifyError):
            raise Fault(f"{file} is damaged; remove it, and run 'cobaltlike init'") from None

    def as_client(self, host: str) -> Any:
        return ClientTls(host, self._authority)
