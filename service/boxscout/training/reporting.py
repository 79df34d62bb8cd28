"""Log progress as lines, which suit both a terminal and a file."""

import logging
import time
from collections.abc import Callable, Collection, Iterator
from datetime import timedelta

log = logging.getLogger(__name__)

# The minimum and maximum interval. It grows with the elapsed time.
_INTERVAL_SECONDS = (2, 60)


def log_progress[Item](
    items: Collection[Item], description: str, details: Callable[[], str] = str
) -> Iterator[Item]:
    """Yield the items, and log the remaining time after the first one and then periodically."""
    start = deadline = time.monotonic()
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) >= deadline and count < len(items):
            eta = timedelta(seconds=round((now - start) / count * (len(items) - count)))
            log.info("%s: %d of %d, %s left%s", description, count, len(items), eta, details())
            deadline = now + min(_INTERVAL_SECONDS[0] + (now - start) / 2, _INTERVAL_SECONDS[1])
