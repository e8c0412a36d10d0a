"""A site's own certificate authority, and the certificates that it gives the daemons."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from cobaltlike.parsing.addresses import as_ip

RENEW_WITHIN = timedelta(days=90)

_AUTHORITY_LIFE = timedelta(days=30 * 365)
_DAEMON_LIFE = timedelta(days=5 * 365)
_CLOCK_SKEW = timedelta(days=1)
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)


class Pair(NamedTuple):
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def load(cls, pem: str) -> "Pair":
        """Raises ValueError."""
        certificate = x509.load_pem_x509_certificate(pem.encode())
        if (key := load_key(pem)).public_key() != certificate.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(certificate, key)

    @property
    def public_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    @property
    def private_pem(self) -> bytes:
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        return self.key.private_bytes(*form, serialization.NoEncryption())


def load_key(pem: str) -> ec.EllipticCurvePrivateKey:
    """Raises ValueError."""
    key = serialization.load_pem_private_key(pem.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic curve key")
    return key


def new_authority(key: ec.EllipticCurvePrivateKey | None = None) -> Pair:
    """With an earlier one's key, each of the two vouches for whatever the other has issued."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = _name("cobaltlike authority")
    builder = (
        _builder(name, key, _AUTHORITY_LIFE)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
    )
    return Pair(builder.sign(key, hashes.SHA256()), key)


def issue(authority: Pair, daemon: str, host: str) -> Pair:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    builder = (
        _builder(_name(daemon), key, _DAEMON_LIFE)
        .issuer_name(authority.certificate.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(_names(host)), critical=False)
        .add_extension(signer, critical=False)
    )
    return Pair(builder.sign(authority.key, hashes.SHA256()), key)


def flaw(pem: str, authority_pem: str, host: str) -> str | None:
    """Why a daemon's key file should be made anew, if it should."""
    try:
        certificate = Pair.load(pem).certificate
        certificate.verify_directly_issued_by(
            x509.load_pem_x509_certificate(authority_pem.encode())
        )
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except (ValueError, TypeError, InvalidSignature, x509.ExtensionNotFound):
        return "is damaged, or from another authority"
    if _names(host)[0] not in names:
        return f"is not for the host {host}"
    if certificate.not_valid_after_utc < datetime.now(UTC) + RENEW_WITHIN:
        return f"ends on {certificate.not_valid_after_utc:%Y-%m-%d}"
    return None


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _names(host: str) -> list[x509.GeneralName]:
    """The host itself, and then what people are likely to type for it."""
    if as_ip(host):
        address = x509.IPAddress(ip_address(host))
        return [address, x509.DNSName("localhost")] if host in ("127.0.0.1", "::1") else [address]
    return [x509.DNSName(name) for name in dict.fromkeys([host, host.partition(".")[0]])]
