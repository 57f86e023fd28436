"""Build the widgets that both tabs share. Slow work runs in threads, so the controls stay live."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

import ipywidgets as w
import pandas as pd

from ldlm_core.study.explorer.listing import (
    Listing,
    describe_error,
    div,
    error_html,
    export_link,
    legend_html,
    table_html,
)
from ldlm_core.study.explorer.sources import Source, TrainingIndex

_FLICKER_SECONDS = 0.2  # a comparison that takes less is waited for, to draw the page only once


class ResultPane:
    """Compute listings in the background and show them, or the error that was raised.

    The previous listings stay, dimmed, until then. A job is dropped once a newer one is submitted.
    """

    def __init__(
        self,
        toolbar: Sequence[w.Widget] = (),
        above: Sequence[w.Widget] = (),
        on_shown: Callable[[Sequence[Listing]], None] = lambda listings: None,
    ) -> None:
        self._on_shown = on_shown
        self._thread, self._lock = ThreadPoolExecutor(1), Lock()
        self._job: Callable[[], Sequence[Listing]] = list
        self._latest = 0
        self.status, self.export = styled(w.HTML(), "status"), w.HTML()
        self.body = styled(w.HTML(), "body")
        bar = styled(w.HBox([self.status, *toolbar, self.export]), "toolbar")
        self.widget = styled(w.VBox([bar, *above, self.body]), "pane")

    def show(self, job: Callable[[], Sequence[Listing]] | None = None) -> None:
        """Submit a job, or the previous job again, and return at once."""
        with self._lock:
            self._job, self._latest = job or self._job, self._latest + 1
            self.widget.add_class("ldlm-busy")
            self.status.value = div("working", "Working…")
            self._thread.submit(self._run, self._job, self._latest)

    def wait(self) -> None:
        """Wait for the jobs that have been submitted."""
        self._thread.submit(lambda: None).result()

    def _run(self, job: Callable[[], Sequence[Listing]], number: int) -> None:
        if number != self._latest:
            return
        try:
            listings = job()
            html = table_html(listings), legend_html(listings), export_link(listings)
        except Exception as error:  # nobody would see an error that is raised in this thread
            listings, html = [], (error_html(error), "", "")
        with self._lock:
            if number == self._latest:
                self.body.value, self.status.value, self.export.value = html
                self._on_shown(listings)
                self.widget.remove_class("ldlm-busy")


class TrainingComparisons:
    """Compare sentences with their model's training text in a thread, and cache the results."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._indexes: dict[str, TrainingIndex] = {}  # by the corpus's fingerprint
        self.start = lru_cache(64)(lambda *asked: self._thread.submit(self._compare, *asked))

    def wait(self) -> None:
        """Wait for the comparisons that have been started."""
        self._thread.submit(lambda: None).result()

    def _compare(self, source: Source, texts: tuple[str, ...]) -> pd.DataFrame | None:
        if (corpus := source.corpus) is None:
            return None
        if corpus.fingerprint not in self._indexes:
            self._indexes[corpus.fingerprint] = TrainingIndex(corpus.train["text"])
        return self._indexes[corpus.fingerprint].compare(texts)


class TrainingTextControls:
    """Offer the two checkboxes that add a comparison with the training text to a pane."""

    def __init__(self, comparisons: TrainingComparisons, pane: ResultPane) -> None:
        self._comparisons, self._pane = comparisons, pane
        self.memorised = w.Checkbox(True, description="Mark memorised 4-grams", indent=False)
        self.nearest = w.Checkbox(True, description="Show the nearest sentence", indent=False)
        self.widget = section("Training text", self.memorised, self.nearest)
        on_change([self.memorised, self.nearest], pane.show)

    def annotate(self, listing: Listing, source: Source, texts: Iterable[str]) -> Listing:
        """Add the chosen columns to every row of a listing, or a note that says why not.

        `texts` holds all that the listing could show, so a new filter needs no new comparison.
        """
        columns = ["memorised_spans", "memorisation"] * self.memorised.value
        columns += ["nearest", "similarity"] * self.nearest.value
        if not columns:
            return listing
        comparison: Future[pd.DataFrame | None] = self._comparisons.start(source, tuple(texts))
        if wait([comparison], _FLICKER_SECONDS).not_done:
            comparison.add_done_callback(lambda _: self._pane.show())
            return listing.with_note("Comparing with the training text…", is_complete=False)
        if error := comparison.exception():
            return listing.with_note(f"The training text can't be read. {describe_error(error)}")
        if (table := comparison.result()) is None:
            return listing.with_note("The training text is not on this machine, or has changed.")
        rows = listing.rows.assign(**{c: listing.rows["text"].map(table[c]) for c in columns})
        return replace(listing, rows=rows, details=[*listing.details, "memorisation"])


def styled(widget: Any, style: str) -> Any:
    """Give a widget the CSS class `ldlm-<style>`, and return it."""
    return widget.add_class(f"ldlm-{style}")


def section(title: str, *controls: w.Widget) -> w.VBox:
    """Group controls under a heading."""
    return styled(w.VBox([w.HTML(div("heading", title)), *controls]), "section")


def tab_layout(sidebar: Sequence[w.Widget], *main: w.Widget) -> w.HBox:
    """Lay out a tab, with its sections of controls to the left of its main widgets."""
    columns = [styled(w.VBox(sidebar), "sidebar"), styled(w.VBox(main), "main")]
    return styled(w.HBox(columns), "tab")


def on_change(controls: Iterable[w.Widget], callback: Callable[[], None]) -> None:
    """Call `callback` whenever the value of one of the controls changes."""
    for control in controls:
        control.observe(lambda _: callback(), "value")


def set_visible(widget: w.Widget, is_visible: bool) -> None:
    """Show or hide a widget."""
    widget.layout.display = None if is_visible else "none"


def set_options(control: Any, options: Sequence[tuple[str, Any]], preferred: Any) -> None:
    """Give a control new (caption, value) options, and choose `preferred`, or else the first."""
    values = [value for _, value in options]
    with control.hold_sync():  # the browser must not see the first option chosen in between
        control.options = options
        if values:
            control.index = values.index(preferred) if preferred in values else 0
