"""One JSON object a line, on standard error."""

import json
import logging
import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

_ENCODER = json.JSONEncoder(separators=(",", ":"))


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        return _format_line(record.levelname.lower(), record.getMessage(), fields)


def configure_json_logging() -> None:
    """Send every logger's records through the JSON formatter."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    for package in ("boxscout", "boxscout_models"):
        logging.getLogger(package).setLevel(logging.INFO)


def log_request(message: str, fields: Mapping[str, object]) -> None:
    """Write a request's line directly: ``logging`` would hold the GIL several times as long."""
    with suppress(OSError):
        sys.stderr.write(_format_line("info", message, fields) + "\n")


def _format_line(level: str, message: str, fields: Mapping[str, object]) -> str:
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    # ASCII output escapes all control characters, bidirectional overrides and lone surrogates.
    entry = {"time": time, "level": level, "message": message, **fields}
    return _ENCODER.encode(entry)
