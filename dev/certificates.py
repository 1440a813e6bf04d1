"""Certificate authorities for a control plane's clients."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM


def write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    path.touch(mode=0o600)
    path.write_bytes(
        key.private_bytes(_PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
    return key


class Authority:
    """Its files go into `folder`."""

    def __init__(self, folder: Path, name: str) -> None:
        self.file = folder / f"{name}.crt"
        self._name, self._key = name, write_key(folder / f"{name}.key")
        self._sign(self.file, name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, user: str) -> tuple[Path, Path]:
        """A client's certificate and its key."""
        certificate, key = (self.file.with_name(f"{self._name}-{user}.{kind}") for kind in ("crt", "key"))
        self._sign(
            certificate, user, write_key(key), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        )
        return certificate, key

    def _sign(self, path: Path, name: str, key: ec.EllipticCurvePrivateKey, use: x509.ExtensionType) -> None:
        issuer, subject = (
            x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, n)]) for n in (self._name, name)
        )
        now = datetime.now(UTC)
        span = now - timedelta(hours=1), now + timedelta(days=30)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *span
        )
        path.write_bytes(builder.add_extension(use, True).sign(self._key, hashes.SHA256()).public_bytes(_PEM))
