"""The explorer is the interactive page of `inspect_samples.ipynb`, built with ipywidgets.

browse.py    the Browse tab, which filters stored samples
generate.py  the Generate tab, which samples from a trained model
sources.py   the runs and records to explore, and their training text
listing.py   a list of sentences, as HTML and as CSV
panels.py    the widgets that both tabs share, and their background threads
"""

from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import ipywidgets as w

from ldlm_core.study.explorer.browse import BrowseTab
from ldlm_core.study.explorer.generate import GenerateTab
from ldlm_core.study.explorer.listing import div
from ldlm_core.study.explorer.panels import TrainingComparisons, styled
from ldlm_core.study.explorer.sources import Source
from ldlm_core.study.figures import BLUE, ORANGE

_NO_SAMPLES = "No samples were found. Set `results` to a results folder, or use `ldlm train`."
_NO_MODEL = (
    "Generating needs a trained model, and the runs folder has none. Train one with `ldlm train`, "
    "or set `run` to a run folder. Then run this notebook again."
)


class Explorer:
    """Show the Browse and Generate tabs, when it is the last value of a notebook cell.

    No model is loaded until the Generate tab is opened.
    """

    def __init__(self, sources: Sequence[Source]) -> None:
        self._comparisons = TrainingComparisons()
        with_samples = [source for source in sources if source.has_samples]
        with_weights = [source for source in sources if source.open_run]
        self.browse = BrowseTab(with_samples, self._comparisons) if with_samples else None
        self.generate = GenerateTab(with_weights, self._comparisons) if with_weights else None
        pages = [
            self.browse.widget if self.browse else w.HTML(div("hint", _NO_SAMPLES)),
            self.generate.widget if self.generate else w.HTML(div("hint", _NO_MODEL)),
        ]
        self.tabs = w.Tab(pages)
        for index, title in enumerate(["Browse", "Generate"]):
            self.tabs.set_title(index, title)  # ipywidgets 7 ignores `titles`
        self.tabs.observe(lambda _: self._refresh_open_tab(), "selected_index")
        style = files(__name__).joinpath("style.css").read_text(encoding="utf-8")
        style += f".ldlm-explorer {{ --blue: {BLUE}; --orange: {ORANGE}; }}"
        self.widget = styled(w.VBox([w.HTML(f"<style>{style}</style>"), self.tabs]), "explorer")
        self._refresh_open_tab()

    def wait(self) -> None:
        """Wait until the background threads have brought the page up to date with the controls."""
        for _ in range(2):  # a pane is drawn again once it has been compared with the training text
            for tab in (self.browse, self.generate):
                if tab:
                    tab.pane.wait()
            self._comparisons.wait()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        text = "The explorer appears here when this notebook runs in JupyterLab: ldlm explore"
        # The widgets of ipywidgets 7 have no such method to delegate to.
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": text}

    def _refresh_open_tab(self) -> None:
        if tab := (self.browse, self.generate)[self.tabs.selected_index or 0]:
            tab.refresh()
