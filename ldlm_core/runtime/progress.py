"""Progress and time left, as log records: the caller decides where they are shown."""

import logging
import time

log = logging.getLogger("ldlm_core")

SECONDS_BETWEEN_REPORTS = 10.0


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"


def printable(line: str) -> str:
    """A user's or a model's text must not be able to steer the terminal, or to break a line."""
    return "".join(c if c.isprintable() else " " for c in line)


class Progress:
    """Counts one stage's work. Later records carry `continues`, so a handler can redraw a line."""

    def __init__(self, stage: str, total: int, done: int = 0, unit: str = "sentences") -> None:
        self.stage, self.total, self.done, self.unit = stage, total, done, unit
        self._done_at_start = done
        self._started = self._reported = time.monotonic()
        self._report("starting", continues=False)

    def advance(self, amount: int = 1) -> None:
        self.done += amount
        now = time.monotonic()
        elapsed = now - self._started
        if self.done >= self.total:
            self._report(f"done in {duration(elapsed)}")
        elif now - self._reported >= SECONDS_BETWEEN_REPORTS and self.done > self._done_at_start:
            self._reported = now
            self._report(self._outlook(elapsed))

    def _outlook(self, elapsed: float) -> str:
        pace = elapsed / (self.done - self._done_at_start)
        return f"{_rate(pace)}, about {duration(pace * (self.total - self.done))} left"

    def _report(self, note: str, continues: bool = True) -> None:
        message = f"{self.stage}: {self.done:,} of {self.total:,} {self.unit}, {note}"
        if self.stage:  # work without a name is part of another's
            log.info(message, extra={"stage": self.stage, "continues": continues})


class UnevenProgress(Progress):
    """For work whose first steps do most of it, so that their pace foretells nothing."""

    def _outlook(self, elapsed: float) -> str:
        return f"after {duration(elapsed)}"


def _rate(pace: float) -> str:
    return f"{pace:,.1f} s each" if pace >= 1 else f"{1 / pace:,.1f} a second"
