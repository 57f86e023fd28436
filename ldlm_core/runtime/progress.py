"""This module logs progress and the time left, and shows that log in a terminal."""

import logging
import os
import sys
import time
from contextlib import suppress

log = logging.getLogger("ldlm_core")

SECONDS_BETWEEN_REPORTS = 10.0
_SECONDS_BETWEEN_LINES = 300.0  # of one stage in a log file, where no line can be redrawn


def duration(seconds: float) -> str:
    """Format a time span roughly, as in "40 s" or "3 min"."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def printable(line: str) -> str:
    """Replace control characters with spaces, so that text can't send escape codes or newlines."""
    return "".join(c if c.isprintable() else " " for c in line)


class Progress:
    """This logs one stage's progress, as in "Training: step 28/280, loss 1.92, 3 min left".

    Each record after the first has `continues=True`, so that a handler can redraw one line.
    A stage with an empty name logs nothing.
    """

    def __init__(self, stage: str, total: int, done: int = 0, unit: str = "sentences") -> None:
        self.stage, self.total, self.done, self.unit = stage, total, done, unit
        self.loss: float | None = None  # a training loop sets it
        self._done_at_start = done
        self._started = self._reported = time.monotonic()
        self._report("starting", continues=False)

    def advance(self, amount: int = 1) -> None:
        """Count finished work, and log a line if one is due."""
        self.done += amount
        now = time.monotonic()
        elapsed = now - self._started
        if self.done >= self.total:
            self._report(f"done in {duration(elapsed)}")
        elif now - self._reported >= SECONDS_BETWEEN_REPORTS and self.done > self._done_at_start:
            self._reported = now
            self._report(self._timing(elapsed))

    def _timing(self, elapsed: float) -> str:
        seconds_each = elapsed / (self.done - self._done_at_start)
        return f"{duration(seconds_each * (self.total - self.done))} left"

    def _report(self, timing: str, continues: bool = True) -> None:
        count = f"{self.done:,}/{self.total:,}"
        count = f"step {count}" if self.unit == "steps" else f"{count} {self.unit}"
        loss = "" if self.loss is None else f", loss {self.loss:#.3g}".removesuffix(".")
        if self.stage:
            extra = {
                "stage": self.stage,
                "continues": continues,
                "is_done": self.done >= self.total,
            }
            log.info(f"{self.stage}: {count}{loss}, {timing}", extra=extra)


class UnevenProgress(Progress):
    """This logs the elapsed time, for work too uneven to predict the time left."""

    def _timing(self, elapsed: float) -> str:
        return f"after {duration(elapsed)}"


class TerminalHandler(logging.Handler):
    """This writes the log to the real standard error, and leaves one line for each stage.

    A stage that runs inside another, or a second time, is shown while it lasts and leaves none.
    """

    def __init__(self) -> None:
        super().__init__()
        self._descriptor, self._written_at = 2, time.monotonic()
        self._outermost: str | None = None
        self._finished: set[str] = set()
        with suppress(OSError):
            self._descriptor = sys.stderr.fileno()  # in a kernel, its copy from before it redirects

    def emit(self, record: logging.LogRecord) -> None:
        text = ("NOTICE: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        stays = True
        if stage := getattr(record, "stage", None):
            self._outermost, stays = self._outermost or stage, False
            if stage == self._outermost and getattr(record, "is_done", False):
                self._outermost, stays = None, stage not in self._finished
                self._finished.add(stage)
        if stays or not os.isatty(self._descriptor):
            if stays or time.monotonic() - self._written_at >= _SECONDS_BETWEEN_LINES:
                self.write(text)
        else:  # cut to the width, since a line that wraps can't be erased
            width = os.get_terminal_size(self._descriptor).columns or 80
            self.write("" if getattr(record, "is_done", False) else text[: width - 1], end="")

    def write(self, text: str, end: str = "\n") -> None:
        """Write text, on a terminal in place of the unfinished line."""
        text = "\n".join(map(printable, text.split("\n")))
        erase, self._written_at = "\r\x1b[K" * os.isatty(self._descriptor), time.monotonic()
        with suppress(OSError):  # a closed terminal is no reason to lose a run
            os.write(self._descriptor, f"{erase}{text}{end}".encode())
