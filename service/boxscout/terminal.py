"""Write messages to standard error, where a file name must not act as a control sequence."""

import logging
import re
import sys

# C0 and C1 controls, line separators and bidirectional overrides.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class EscapingFormatter(logging.Formatter):
    """Escapes the message of a record, but not its traceback."""

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return escape_controls(super().formatMessage(record))


def escape_controls(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_message(message: str) -> None:
    print(f"boxscout: {escape_controls(message)}", file=sys.stderr)
