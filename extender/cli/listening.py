"""Opens a listener."""

import os
import ssl
from contextlib import AsyncExitStack

from aiohttp import web

from extender.cli.options import Address
from extender.model.errors import InputError

# Binds are drained first, so only a reader that has stalled is cut off.
_SHUTDOWN_SECONDS = 2
# kube-scheduler opens a connection for each bind of a burst.
_BACKLOG = 1024


async def listen(
    stack: AsyncExitStack, app: web.Application, address: Address, tls: ssl.SSLContext | None = None
) -> Address:
    """Until the stack closes. Returns the address with the port that it got."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, address.host, address.port, ssl_context=tls, backlog=_BACKLOG).start()
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error)
        raise InputError(f"cannot listen on {address}: {cause}") from None
    return Address(address.host, runner.addresses[0][1])
