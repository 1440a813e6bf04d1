"""Structured logs: one JSON object a line, on standard error."""

import logging
from datetime import UTC, datetime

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
