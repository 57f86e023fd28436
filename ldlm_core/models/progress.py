"""This module logs progress and the time left."""

import logging
import time

log = logging.getLogger("ldlm_core")

SECONDS_BETWEEN_REPORTS = 10.0


def duration(seconds: float) -> str:
    """Format a time span roughly, as in "40 s" or "3 min"."""
    for unit, size in (("days", 86_400), ("hours", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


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
