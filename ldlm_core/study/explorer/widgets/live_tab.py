"""A trained model, which writes again whenever a control changes."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import ipywidgets as w

from ldlm_core.errors import InputError
from ldlm_core.experiment.run import Run
from ldlm_core.generation.editing import STRENGTH
from ldlm_core.study.explorer import live, markup
from ldlm_core.study.explorer.background import Corpora
from ldlm_core.study.explorer.sheet import Sheet
from ldlm_core.study.explorer.sources import Source
from ldlm_core.study.explorer.widgets.parts import (
    CorpusControls,
    Pane,
    Sheets,
    reveal,
    section,
    styled,
    watch,
    with_sidebar,
)
from ldlm_core.study.explorer.widgets.sampling_controls import SamplingControls

# Each of Run's methods: its button, what it does, and the controls that only some methods have.
_MODES = {
    "generate": ("Sample", "New sentences, from noise.", {"n", "length", "prompt", "keywords"}),
    "infill": ("Infill", f"The model fills each {live.GAP} gap.", {"template", "n", "length"}),
    "rewrite": (
        "Rewrite",
        "The sentence is noised, then denoised. A higher strength changes more.",
        {"sentence", "strength", "n"},
    ),
    "interpolate": (
        "Interpolate",
        "From one sentence to another. Each blend is rewritten, half way at the full strength.",
        {"start", "end", "strength", "n"},
    ),
    "trajectory": (
        "Out of noise",
        "What the model takes its first sentence to be, after each sampling step.",
        {"length"},
    ),
}
_WORDING = {"prompt": "Text to go on from", "keywords": "Words that must appear, between commas"}


class LiveTab:
    def __init__(self, sources: Sequence[Source], corpora: Corpora) -> None:
        self.run = w.Dropdown(description="Model", options=[(s.name, s) for s in sources])
        self.mode = w.ToggleButtons(options=[(mode[0], name) for name, mode in _MODES.items()])
        self.texts = {
            name: w.Text(description=name.capitalize(), continuous_update=False)
            for name in ("template", "sentence", "start", "end")
        }
        self.wording = {
            name: w.Text(description=name.capitalize(), placeholder=hint, continuous_update=False)
            for name, hint in _WORDING.items()
        }
        self.strength = w.FloatSlider(
            STRENGTH, max=1, step=0.05, description="Strength", continuous_update=False
        )
        self.sampling = SamplingControls(self.refresh)
        self.corpus = CorpusControls(corpora, self.refresh)
        self.player = _Player()
        self.pane = Pane(on_shown=self.player.load)
        self.pane.add_above_body(self.player.widget)
        self._purpose = w.HTML()
        boxes = [*self.texts.values(), *self.wording.values()]
        prompt = [self.mode, self._purpose, *boxes, styled(self.strength, "strength")]
        self.widget = with_sidebar(
            [section("Run", self.run), *self.sampling.sections, self.corpus.widget],
            styled(w.VBox(prompt), "prompt"),
            self.pane.widget,
        )
        self._open = lru_cache(maxsize=1)(_open)  # one model in memory
        self._answer = lru_cache(maxsize=64)(self._ask)
        self._fitted_to: Source | None = None
        self._fitting = False
        watch([self.run, self.mode, self.strength, *boxes], self.refresh)

    def refresh(self) -> None:
        if self._fitting:
            return
        source = self.run.value
        if source is not self._fitted_to:
            self._fit_controls(source)
        self._show_controls()
        call = self._call()

        def sheets() -> Sheets:
            sheet = self._answer(source, call)
            return [sheet if call.method == "trajectory" else self.corpus.compare(sheet, source)]

        self.pane.show(sheets)

    def _ask(self, source: Source, call: live.Call) -> Sheet:
        return live.answer(self._open(source), source.name, call)

    def _call(self) -> live.Call:
        own = _MODES[self.mode.value][2]
        texts = [box.value for name, box in self.texts.items() if name in own]
        some: dict[str, Any] = {
            "n": self.sampling.n.value,
            "strength": round(self.strength.value, 2),
            "length": self.sampling.length.value or None,
            **{name: box.value.strip() or None for name, box in self.wording.items()},
        }
        options = {name: value for name, value in some.items() if name in own}
        return live.Call.of(self.mode.value, *texts, **options, **self.sampling.options())

    def _show_controls(self) -> None:
        _, purpose, own = _MODES[self.mode.value]
        self._purpose.value = markup.block("note", purpose)
        some = {"strength": self.strength, "n": self.sampling.n, "length": self.sampling.length}
        for name, control in {**self.texts, **self.wording, **some}.items():
            reveal(control, name in own and (name != "length" or len(control.options) > 1))
        reveal(self.corpus.widget, self.mode.value != "trajectory")

    def _fit_controls(self, source: Source) -> None:
        self._fitted_to, self._fitting = source, True
        try:
            with suppress(InputError, OSError):  # if it stops generation, the pane shows it
                self.sampling.fit(_open(source))
                self._suggest(*live.examples(source.samples))
        finally:
            self._fitting = False

    def _suggest(self, first: str, second: str) -> None:
        """Only in empty boxes: what was typed is kept, to try on the next run."""
        suggestions = (live.with_gap(first), first, first, second)
        for box, text in zip(self.texts.values(), suggestions, strict=True):
            box.value = box.value or text


def _open(source: Source) -> Run:
    assert source.open_run
    return source.open_run()


class _Player:
    """Plays a trajectory, and is hidden for any other sheet."""

    def __init__(self) -> None:
        self._sheet: Sheet | None = None
        self.play = w.Play(1, min=1, max=1, show_repeat=False)
        self.step = styled(w.IntSlider(1, min=1, max=1, readout=False), "step")
        self.frame, self.map = w.HTML(), w.HTML()
        self.widget = styled(
            w.VBox([self.frame, w.HBox([self.play, self.step]), self.map]), "player"
        )
        w.jslink((self.play, "value"), (self.step, "value"))
        watch([self.step], self._draw)
        reveal(self.widget, False)

    def load(self, sheets: Sheets) -> None:
        sheet = next((sheet for sheet in sheets if "step" in sheet.rows), None)
        if sheet is self._sheet:
            return
        self._sheet, self.play.playing = sheet, False
        if sheet:
            steps, self.map.value = len(sheet.rows), sheet.picture
            self.play.value = self.step.value = 1
            self.play.max = self.step.max = steps
            self.play.interval = min(600, max(50, 10_000 // steps))  # about ten seconds in all
            self._draw()
            self.play.playing = True
        reveal(self.widget, sheet is not None)

    def _draw(self) -> None:
        if sheet := self._sheet:
            self.frame.value = markup.frame(sheet, min(self.step.value, len(sheet.rows)) - 1)
