"""Self-signed serving certificates. Each is its own trust anchor, so no CA key is kept anywhere."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

LIFETIME = timedelta(days=365)
RENEW_BEFORE_EXPIRY = timedelta(days=120)
# An API server whose clock is behind ours must accept a new certificate too.
BACKDATING = timedelta(hours=1)


@dataclass(frozen=True)
class KeyPair:
    """Both in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)

    @property
    def issued_at(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_before_utc + BACKDATING

    def is_good_for(self, hosts: Collection[str], now: datetime) -> bool:
        """Whether the pair is readable, belongs together, names every host and is far from expiry."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            key = serialization.load_pem_private_key(self.key, password=None)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
            return False
        renew_at = certificate.not_valid_after_utc - RENEW_BEFORE_EXPIRY
        return (
            key.public_key() == certificate.public_key()
            and all(_general_name(host) in names for host in hosts)
            and certificate.not_valid_before_utc <= now < renew_at
        )


def issue(hosts: Collection[str], now: datetime) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # Verifiers look anchors up by subject, and a bundle holds two during a renewal.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"cardledger webhook {serial:x}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, sorted(hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return KeyPair(
        certificate.public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)
