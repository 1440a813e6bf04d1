"""What `serve` keeps up with beside the ledger: the Lease, records, the certificate and the APIService."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from http import HTTPStatus

from extender.cluster.api import ApiError
from extender.model.errors import InputError
from extender.web.tls import CertificateError

log = logging.getLogger(__name__)

_NO_RIGHTS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)


@dataclass
class Chore:
    subject: str
    seconds: float
    sync: Callable[[], Awaitable[None]]
    # If not, the replica is of use without it.
    is_vital: bool = True
    _has_worked: bool = False
    _reported: str | None = None

    async def once(self) -> None:
        """Missing rights end the start. Lost later, they are only reported: the replica is still of use."""
        try:
            await self.sync()
            self._has_worked, self._reported = True, None
        except (ApiError, InputError, CertificateError) as error:
            if isinstance(error, ApiError) and not self._has_worked:
                if error.status in _NO_RIGHTS and self.is_vital:
                    raise InputError(f"cannot keep up with {self.subject}: {error}") from None
                if error.status is None:
                    # Loading the cluster fails too, and says so.
                    return
            if str(error) != self._reported:
                log.warning(f"cannot keep up with {self.subject}", extra={"cause": str(error)})
            self._reported = str(error)

    async def repeat(self) -> None:
        while True:
            await asyncio.sleep(self.seconds)
            await self.once()
