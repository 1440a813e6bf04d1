"""Which of the event loop's errors reach the log."""

import asyncio
import select
import socket
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import uvloop

from extender.cli.logs import log_loop_error
from extender.runtime.certificates_x509 import issue
from extender.web.tls import ServingCertificate

HOST = "webhook.test"


def answer_handshake(connection, pair):
    certificate = ServingCertificate()
    certificate.use(pair.certificate, pair.key)
    with connection, suppress(OSError):
        certificate.context.wrap_socket(connection, server_side=True).close()


async def cancel_a_handshake(handler):
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(handler)
    pair = issue([HOST], datetime.now(UTC))
    trust = ssl.create_default_context(cadata=pair.certificate.decode())
    ours, theirs = socket.socketpair()
    server = threading.Thread(target=answer_handshake, args=(theirs, pair))
    server.start()
    with ours.dup() as watched:
        call = loop.create_task(
            loop.create_connection(asyncio.Protocol, sock=ours, ssl=trust, server_hostname=HOST)
        )
        # One turn of the loop starts the call, and the next sends its hello.
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        call.cancel()
        # Blocks the loop, so that the answer is read before the call learns that it is cancelled.
        assert select.select([watched], [], [], 30)[0]
    with suppress(asyncio.CancelledError):
        await call
    await asyncio.to_thread(server.join)


@pytest.mark.parametrize(("handler", "errors"), [(None, 1), (log_loop_error, 0)])
def test_a_cancelled_handshake_is_no_error(caplog, handler, errors):
    """Once uvloop's own handler logs none either, ours can go."""
    uvloop.run(cancel_a_handshake(handler))
    assert len(caplog.records) == errors


@pytest.mark.parametrize(
    ("message", "cause"),
    [("Fatal error on SSL protocol", "a bad record"), ("Exception in callback", "the handler is closed")],
)
async def test_other_errors_are_logged(caplog, message, cause):
    log_loop_error(asyncio.get_running_loop(), {"message": message, "exception": RuntimeError(cause)})
    assert [record.getMessage() for record in caplog.records] == [message]
