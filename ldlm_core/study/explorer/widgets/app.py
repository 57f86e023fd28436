"""The two tabs, put together."""

from collections.abc import Sequence
from typing import Any

import ipywidgets as w

from ldlm_core.study.explorer.background import Corpora
from ldlm_core.study.explorer.sources import Source
from ldlm_core.study.explorer.widgets.browse_tab import BrowseTab
from ldlm_core.study.explorer.widgets.live_tab import LiveTab
from ldlm_core.study.explorer.widgets.parts import hint, styled
from ldlm_core.study.explorer.widgets.style import STYLE

_NO_SAMPLES = "No samples were found. Set `results` to a results folder, or train with `make run`."
_NO_MODEL = (
    "Generating needs a trained model, and the runs folder has none. Train one with `make run`, "
    "or set `run` to a run folder. Then run this notebook again."
)


class Explorer:
    """Shown by being a cell's last value. No model is loaded until its tab is opened."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._corpora = corpora = Corpora(on_read=self._redraw)
        stored = [source for source in sources if source.has_samples]
        trained = [source for source in sources if source.open_run]
        self.browse = BrowseTab(stored, corpora) if stored else None
        self.live = LiveTab(trained, corpora) if trained else None
        self._panes = [tab.pane for tab in (self.browse, self.live) if tab]
        pages = [
            self.browse.widget if self.browse else hint(_NO_SAMPLES),
            self.live.widget if self.live else hint(_NO_MODEL),
        ]
        self.tabs = w.Tab(pages)
        for index, title in enumerate(["Browse", "Generate"]):
            self.tabs.set_title(index, title)  # ipywidgets 7 ignores `titles`
        self.tabs.observe(lambda _: self._open_tab(), "selected_index")
        self.widget = styled(w.VBox([w.HTML(f"<style>{STYLE}</style>"), self.tabs]), "explorer")
        self._open_tab()

    def wait(self) -> None:
        """Until what is shown agrees with the controls."""
        for _ in range(2):  # a pane may ask for a corpus, and is then drawn again
            for pane in self._panes:
                pane.wait()
            self._corpora.wait()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        words = "The explorer appears here when this notebook runs in JupyterLab: make explore"
        # Spelt out, since a widget of ipywidgets 7 has no such method to ask.
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": words}

    def _open_tab(self) -> None:
        if tab := (self.browse, self.live)[self.tabs.selected_index or 0]:
            tab.refresh()

    def _redraw(self) -> None:
        for pane in self._panes:
            pane.redraw()
