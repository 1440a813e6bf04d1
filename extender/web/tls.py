"""A TLS context whose certificate can be replaced while it serves."""

import asyncio
import logging
import ssl
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0


class CertificateError(Exception):
    pass


class ServingCertificate:
    """Give `context` to the listener. Handshakes fail until the first `use`."""

    def __init__(self, *, asks_for_certificate: bool = False) -> None:
        self.context = _server_context()
        self.context.verify_mode = ssl.CERT_REQUIRED if asks_for_certificate else ssl.CERT_NONE
        # Loading into a context in use would break it if the pair were bad, so each
        # pair gets its own, and every handshake is pointed at the newest.
        self.context.sni_callback = self._choose_context
        self._current: ssl.SSLContext | None = None
        self._used = (b"", "")

    @property
    def loaded(self) -> bool:
        return self._current is not None

    def use(self, certificate: bytes, key: bytes, callers_ca: str = "") -> None:
        """Serves this PEM pair from the next handshake on. A bad pair changes nothing."""
        pem = certificate + b"\n" + key
        if (pem, callers_ca) == self._used:
            return
        context = _server_context()
        context.verify_mode = self.context.verify_mode
        # The ssl module reads only from files.
        with tempfile.NamedTemporaryFile() as file:
            file.write(pem)
            file.flush()
            try:
                # Without a password, OpenSSL would prompt for an encrypted key's.
                context.load_cert_chain(file.name, password="")
            except ssl.SSLError as error:
                raise CertificateError(f"not a PEM certificate with its unencrypted key ({error})") from error
        if callers_ca:
            try:
                context.load_verify_locations(cadata=callers_ca)
            except (ssl.SSLError, TypeError) as error:
                raise CertificateError(f"the callers' CA is not a PEM certificate ({error})") from error
        if self.loaded:
            log.info("a new certificate is served")
        self._current, self._used = context, (pem, callers_ca)

    def read(self, folder: Path) -> None:
        """Uses tls.crt and tls.key, as a mounted Secret has them."""
        try:
            self.use((folder / "tls.crt").read_bytes(), (folder / "tls.key").read_bytes())
        except OSError as error:
            raise CertificateError(f"cannot read {error.filename}: {error.strerror}") from error
        except CertificateError as error:
            raise CertificateError(f"tls.crt and tls.key in {folder}: {error}") from error

    async def follow(self, folder: Path) -> None:
        """Rereads the folder until cancelled."""
        reported = None
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                self.read(folder)
                reported = None
            except CertificateError as error:
                if str(error) != reported:
                    log.warning("the webhook keeps its previous certificate: %s", error)
                reported = str(error)

    def _choose_context(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
    ) -> None:
        if self._current is not None:
            connection.context = self._current


def _server_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
