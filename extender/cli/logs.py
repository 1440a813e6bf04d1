"""Structured logs: one JSON object a line, on standard error."""

import asyncio
import logging
from datetime import UTC, datetime
from typing import Any

import orjson

_BUILT_IN = frozenset((*vars(logging.makeLogRecord({})), "message", "asctime"))


class JsonFormatter(logging.Formatter):
    def __init__(self, scheduler: str) -> None:
        super().__init__()
        self._scheduler = scheduler

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "scheduler": self._scheduler,
            **{key: value for key, value in vars(record).items() if key not in _BUILT_IN},
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return orjson.dumps(line, default=str).decode()


def start_logging(scheduler: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(scheduler))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


def log_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Logs every error that the event loop reports, but for one false alarm.

    When a call is cancelled during its TLS handshake, uvloop closes the connection and may then
    try to finish the handshake on it. Nothing is lost, since nobody waits for that call.
    """
    is_about_tls = context["message"] == "Fatal error on SSL protocol"
    if not (is_about_tls and str(context.get("exception")).endswith("the handler is closed")):
        loop.default_exception_handler(context)
