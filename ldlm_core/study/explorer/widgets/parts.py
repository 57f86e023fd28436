"""What both tabs are made of."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import ipywidgets as w

from ldlm_core.study.explorer import markup
from ldlm_core.study.explorer.background import Corpora, LatestJob
from ldlm_core.study.explorer.sheet import Sheet
from ldlm_core.study.explorer.sources import Source

Sheets = Sequence[Sheet]


class Pane:
    """Shows a job's sheets, or its error. While the job runs, the last ones stay, dimmed."""

    def __init__(self, on_shown: Callable[[Sheets], None] = lambda sheets: None) -> None:
        self._on_shown = on_shown
        self._job: Callable[[], Sheets] | None = None
        self._jobs = LatestJob(self._start, self._end)
        self.status, self.export = styled(w.HTML(), "status"), w.HTML()
        self.body = styled(w.HTML(), "body")
        self._toolbar = styled(w.HBox([self.status, self.export]), "toolbar")
        self.widget = styled(w.VBox([self._toolbar, self.body]), "pane")

    def show(self, job: Callable[[], Sheets]) -> None:
        self._job = job
        self.redraw()

    def redraw(self) -> None:
        if self._job:
            self._jobs.submit(self._render)

    def wait(self) -> None:
        self._jobs.wait()

    def add_to_toolbar(self, widget: w.Widget) -> None:
        self._toolbar.children = [self.status, widget, self.export]

    def add_above_body(self, widget: w.Widget) -> None:
        self.widget.children = [self._toolbar, widget, self.body]

    def _render(self) -> tuple[Sheets, str, str]:
        sheets = self._job() if self._job else []
        return sheets, markup.table(sheets), markup.download_link(sheets)

    def _start(self) -> None:
        self.widget.add_class("ldlm-busy")
        self.status.value = markup.block("working", "Working…")

    def _end(self, outcome: tuple[Sheets, str, str] | Exception) -> None:
        if isinstance(outcome, Exception):
            outcome = [], markup.problem(outcome), ""
        sheets, self.body.value, self.export.value = outcome
        self.status.value = markup.legend(sheets)
        self._on_shown(sheets)
        self.widget.remove_class("ldlm-busy")


class CorpusControls:
    def __init__(self, corpora: Corpora, on_change: Callable[[], None]) -> None:
        self._corpora = corpora
        self.memorised = w.Checkbox(True, description="Mark memorised 4-grams", indent=False)
        self.nearest = w.Checkbox(True, description="Show the nearest sentence", indent=False)
        self.widget = section("Training text", self.memorised, self.nearest)
        watch([self.memorised, self.nearest], on_change)

    def compare(self, sheet: Sheet, source: Source) -> Sheet:
        return self._corpora.compare(sheet, source, self.memorised.value, self.nearest.value)


def styled(widget: Any, style: str) -> Any:
    return widget.add_class(f"ldlm-{style}")


def hint(text: str) -> w.HTML:
    return w.HTML(markup.block("hint", text))


def section(title: str, *controls: w.Widget) -> w.VBox:
    return styled(w.VBox([w.HTML(markup.block("heading", title)), *controls]), "section")


def with_sidebar(sections: Sequence[w.Widget], *main: w.Widget) -> w.HBox:
    columns = [styled(w.VBox(sections), "sidebar"), styled(w.VBox(main), "main")]
    return styled(w.HBox(columns), "tab")


def watch(controls: Iterable[w.Widget], on_change: Callable[[], None]) -> None:
    for control in controls:
        control.observe(lambda _: on_change(), "value")


def reveal(widget: w.Widget, shown: bool) -> None:
    widget.layout.display = None if shown else "none"


def offer(control: Any, options: Sequence[tuple[str, Any]], preferred: Any) -> None:
    """Give a control new (text, value) options, and choose `preferred`, or else the first."""
    values = [value for _, value in options]
    control.options = options
    if values:
        control.index = values.index(preferred) if preferred in values else 0
