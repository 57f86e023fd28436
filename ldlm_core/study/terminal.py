"""Show the package's log in a terminal."""

import logging
import os
import re
import sys
import time
from contextlib import suppress

_SECONDS_BETWEEN_LINES = 300.0  # of one stage in a log file, where no line can be redrawn
# Joiners and no-break spaces are text. The marks that override the direction of writing are not.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(line: str) -> str:
    """Replace control characters with spaces, so that text can't send escape codes or newlines."""
    return _CONTROLS.sub(" ", line)


class TerminalHandler(logging.Handler):
    """This writes the log to the real standard error, and leaves one line for each stage.

    A stage that runs inside another, or a second time, is shown while it lasts and leaves none.
    """

    def __init__(self) -> None:
        super().__init__()
        self._descriptor, self._written_at = 2, time.monotonic()
        self._outermost: str | None = None
        self._finished: set[str] = set()
        # A grid's cells share a log. It has times, and a notice that they repeat is printed once.
        self.is_shared, self._printed = False, set[str]()
        with suppress(OSError):
            self._descriptor = sys.stderr.fileno()  # in a kernel, its copy from before it redirects

    def emit(self, record: logging.LogRecord) -> None:
        text = ("NOTICE: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if self.is_shared:
            if text in self._printed and not getattr(record, "is_change", False):
                return
            self._printed.add(text)
            text = f"{time.strftime('%H:%M:%S')} {text}"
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
        erase = "\r\x1b[K" if os.isatty(self._descriptor) else ""
        self._written_at = time.monotonic()
        with suppress(OSError):  # a closed terminal is no reason to lose a run
            os.write(self._descriptor, f"{erase}{text}{end}".encode())
