"""Writes the log to standard error, with one JSON object on each line."""

import logging
import traceback
from datetime import UTC, datetime

import msgspec


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # The exception's text is left out, because it may quote a key or a value.
            fields["exception"] = type(error).__qualname__
            fields["stack"] = "Traceback:\n" + "".join(traceback.format_tb(error.__traceback__))
        return msgspec.json.encode(fields).decode()


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("ads").setLevel(logging.INFO)
