"""Slow work, kept off the thread that answers the controls."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock
from typing import Any

from ldlm_core.study.explorer.markup import explain
from ldlm_core.study.explorer.sheet import Sheet
from ldlm_core.study.explorer.sources import Source
from ldlm_core.study.explorer.training_text import TrainingText


class LatestJob:
    """Runs one job at a time. One that a newer job has overtaken is skipped, or goes unreported."""

    def __init__(self, on_start: Callable[[], None], on_end: Callable[[Any], None]) -> None:
        """`on_end` gets the job's result, or the exception that it raised."""
        self._on_start, self._on_end = on_start, on_end
        self._thread, self._lock = ThreadPoolExecutor(1), Lock()
        self._latest = 0

    def submit(self, job: Callable[[], Any]) -> None:
        with self._lock:
            self._latest += 1
            self._on_start()
            self._thread.submit(self._run, job, self._latest)

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()

    def _run(self, job: Callable[[], Any], number: int) -> None:
        if number != self._latest:
            return
        try:
            outcome = job()
        except Exception as error:  # raised in a thread, it would reach nobody
            outcome = error
        with self._lock:
            if number == self._latest:
                self._on_end(outcome)


class Corpora:
    """Compares sheets with their training text. Reading that takes seconds, so no sheet waits."""

    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read
        self._thread = ThreadPoolExecutor(1)
        self._by_source: dict[Source, Future[TrainingText | None]] = {}
        self._by_fingerprint: dict[str, TrainingText] = {}

    def compare(self, sheet: Sheet, source: Source, memorised: bool, nearest: bool) -> Sheet:
        """The sheet with what was asked for, or with a note that says why not."""
        if not (memorised or nearest):
            return sheet
        if source not in self._by_source:
            self._by_source[source] = self._thread.submit(self._read, source)
            self._thread.submit(self._on_read)
        reading = self._by_source[source]
        if not reading.done():
            return sheet.with_note("Reading the training text…")
        if isinstance(error := reading.exception(), Exception):
            return sheet.with_note(f"The training text can't be read. {explain(error)}")
        if (training := reading.result()) is None:
            return sheet.with_note("The training text is not on this machine, or has changed.")
        sheet = sheet.with_memorised(training) if memorised else sheet
        return sheet.with_nearest(training) if nearest else sheet

    def wait(self) -> None:
        self._thread.submit(lambda: None).result()

    def _read(self, source: Source) -> TrainingText | None:
        corpus = source.corpus()
        if corpus is None:
            return None
        if corpus.fingerprint not in self._by_fingerprint:
            self._by_fingerprint[corpus.fingerprint] = TrainingText(corpus.train["text"])
        return self._by_fingerprint[corpus.fingerprint]
