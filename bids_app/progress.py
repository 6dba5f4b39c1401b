"""Telling the user how far a run has come: a bar on a terminal, and plain lines everywhere."""

import logging
import sys
import time
from typing import Self

from tqdm import tqdm

log = logging.getLogger("sparsebrain")


class AboveTheBar(logging.Handler):
    """Writes the log to standard error without tearing a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), sys.stderr)


class Progress:
    """Counts sessions. Those that took no work do not shorten the estimate."""

    def __init__(self, title: str, total: int) -> None:
        self.total, self.done, self.worked = total, 0, 0
        self.start = time.monotonic()
        self.bar = tqdm(desc=title, total=total, unit="session", leave=False, disable=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def advance(self, message: str, worked: bool = True) -> None:
        self.done += 1
        self.worked += worked
        times = ""
        if worked:
            spent = time.monotonic() - self.start
            left = spent / self.worked * (self.total - self.done)
            times = f" ({tqdm.format_interval(spent)} spent, about {tqdm.format_interval(left)} left)"
        log.info("[%d/%d] %s%s", self.done, self.total, message, times)
        self.bar.update()
