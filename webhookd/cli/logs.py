"""A worker's log on stderr, as lines for a person or as JSON for a collector."""

import json
import logging
import time
from enum import StrEnum
from typing import Annotated

import typer

from webhookd.cli.output import complain, one_line, printable
from webhookd.clock import iso

_RECORD_KEYS = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


LogFormatOption = Annotated[LogFormat, typer.Option("--log-format", help="How to write the log.")]


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(record.created))
        line = f"{moment} {record.levelname.lower():<7} {one_line(record.getMessage())}"
        return printable(f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": iso(record.created),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _RECORD_KEYS}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)


class _Complaints(logging.Handler):
    """Prints as the commands do, which keeps clear of a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        complain(one_line(record.getMessage()))


def start_logging(log_format: LogFormat = LogFormat.TEXT) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format is LogFormat.JSON else _Text())
    # Libraries stay at warnings: below that, httpx logs whole URLs, which are secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("webhookd").setLevel(logging.INFO)


def log_only_errors() -> None:
    """For a command that runs a worker for a moment, and prints its own account of what happened."""
    logging.basicConfig(level=logging.ERROR, handlers=[_Complaints()])
