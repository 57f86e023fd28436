"""The options that all of a run's ways of writing share."""

from collections.abc import Callable
from typing import Any, get_args

import ipywidgets as w

from ldlm_core.config import Decoding
from ldlm_core.evaluation.scores import NO_LABEL
from ldlm_core.experiment.run import Run
from ldlm_core.generation.decoding import STRATEGIES
from ldlm_core.generation.model import Sampling
from ldlm_core.latents.tokens import TokenSpace
from ldlm_core.study.explorer import markup
from ldlm_core.study.explorer.live import Steer
from ldlm_core.study.explorer.widgets.parts import offer, reveal, section, styled, watch
from ldlm_core.study.steering import topics_in

_STEPS = (1, 2, 3, 5, 10, 15, 25, 50, 100, 250)
_NO_LABEL, _BETWEEN = -1, -2  # beside the labels' own numbers
_DRAWN = 0  # as a length


class SamplingControls:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        self._labels: tuple[str, ...] = ()
        self.label = w.Dropdown(description="Label", options=[(NO_LABEL, _NO_LABEL)])
        self.level = _slider(w.FloatSlider, "Level", value=0.5, max=1, step=0.05)
        self.guidance = _slider(w.FloatSlider, "Guidance", step=0.25)
        self.n = _slider(w.IntSlider, "Sentences", value=8, min=1, max=32)
        self.length = _slider(w.SelectionSlider, "Tokens", options=[("any", _DRAWN)])
        self.steps = _slider(w.SelectionSlider, "Steps", options=_STEPS)
        self.decoding = w.Dropdown(description="Decoding", options=get_args(Decoding))
        self.temperature = _slider(w.FloatSlider, "Temperature", value=1, min=0.1, max=2, step=0.05)
        self.top_p = _slider(w.FloatSlider, "Top p", value=0.9, min=0.05, max=1, step=0.05)
        self.toward = _box("Toward", "Labels or words, with commas")
        self.like = _box("Like", "A sentence")
        self.weight = _slider(w.FloatSlider, "Weight", value=1, max=4, step=0.25)
        self._guides = section("Guides", self.toward, self.like, self.weight)
        self._takes_guides = False
        self.seed = w.BoundedIntText(description="Seed", max=2**31 - 1)
        self._ends = w.HTML()
        self._steering = section("Steering", self.label, self.level, self._ends, self.guidance)
        sampling = [self.n, self.length, self.steps, self.decoding]
        sampling += [self.temperature, self.top_p, self.seed]
        self.sections = [self._steering, self._guides, section("Sampling", *sampling)]
        self._own: dict[w.Widget, Any] = {}  # the values that the run gave
        self._linking = False
        self._dim_idle_sliders()
        watch([self.decoding], self._dim_idle_sliders)
        watch([self.toward, self.like, self.weight], on_change)
        watch([self.label], lambda: self._link(self._move_level))
        watch([self.level], lambda: self._link(self._choose_label))
        watch([self.guidance, *sampling], on_change)

    def fit(self, run: Run) -> None:
        """Offer what this run can do. A control that the user hasn't moved takes its setting."""
        label = self.options()["label"]
        moved = {
            control: control.value for control, own in self._own.items() if control.value != own
        }
        level = self.level.value if self.label.value == _BETWEEN else None
        config, self._labels = run.config, run.labels
        has_level = len(run.labels) == 2
        labels = [(NO_LABEL, _NO_LABEL), *((label, i) for i, label in enumerate(run.labels))]
        offer(
            self.label,
            labels + [("(in between)", _BETWEEN)] * has_level,
            run.labels.index(label) if label in run.labels else _NO_LABEL,
        )
        if has_level and level is not None:
            self.label.value = _BETWEEN
            self.level.value = level
        self._ends.value = markup.scale_ends(*run.labels) if has_level else ""
        self.guidance.max, self.guidance.value = max(8, config.guidance), config.guidance
        lengths = [(str(n), n) for n in range(TokenSpace.min_length, config.max_length + 1)]
        offer(self.length, [("any", _DRAWN), *([] if config.has_writer else lengths)], _DRAWN)
        steps = sorted({*_STEPS, config.sampling_steps, moved.get(self.steps, 1)})
        offer(self.steps, [(str(n), n) for n in steps], config.sampling_steps)
        self.decoding.value = config.decoding
        self.temperature.value = config.temperature
        self.top_p.value = config.pick(Sampling).strategy.top_p or 0.9
        fitted = self.guidance, self.length, self.steps, self.decoding, self.temperature, self.top_p
        self._own = {control: control.value for control in fitted}
        for control, value in moved.items():
            if control is not self.length or value in dict(self.length.options).values():
                control.value = value
        reveal(self._steering, bool(run.labels))
        self._takes_guides = config.has_writer
        reveal(self._guides, config.has_writer)
        for control in (self.level, self._ends):
            reveal(control, has_level)

    def options(self) -> dict[str, Any]:
        choice = self.label.value
        return {
            "label": self._labels[choice] if choice >= 0 else None,
            "level": round(self.level.value, 2) if choice == _BETWEEN else None,
            "guidance": None if choice == _NO_LABEL else self.guidance.value,
            "sampling_steps": self.steps.value,
            "decoding": self.decoding.value,
            "temperature": self._if_moved(self.temperature),
            "top_p": self._if_moved(self.top_p),
            "guides": self._steers() if self._takes_guides else None,
            "seed": self.seed.value,
        }

    def _if_moved(self, slider: w.FloatSlider) -> float | None:
        is_idle = slider.disabled or slider.value == self._own.get(slider)
        return None if is_idle else round(slider.value, 2)

    def _steers(self) -> tuple[Steer, ...] | None:
        weight, like = self.weight.value, self.like.value.strip()
        steers = [Steer("toward", topic, weight) for topic in topics_in(self.toward.value)]
        return (*steers, *([Steer("like", like, weight)] if like else [])) or None

    def _link(self, follow: Callable[[], None]) -> None:
        """The label and the level are one choice, so each follows the other."""
        if self._linking:
            return
        self._linking = True
        follow()
        self._linking = False
        self._dim_idle_sliders()
        self._on_change()

    def _dim_idle_sliders(self) -> None:
        """Neither counts without a label. The level stays movable, since moving it gives one."""
        is_sampled = STRATEGIES[self.decoding.value].top_p is not None
        self.temperature.disabled = self.top_p.disabled = not is_sampled
        self.guidance.disabled = idle = self.label.value == _NO_LABEL
        for slider in (self.level, self.guidance):
            (slider.add_class if idle else slider.remove_class)("ldlm-idle")

    def _move_level(self) -> None:
        self.level.value = {0: 0.0, 1: 1.0}.get(self.label.value, 0.5)

    def _choose_label(self) -> None:
        self.label.value = {0.0: 0, 1.0: 1}.get(self.level.value, _BETWEEN)


def _box(title: str, hint: str) -> w.Text:
    return w.Text(description=title, placeholder=hint, continuous_update=False)


def _slider(kind: type, title: str, **settings: Any) -> Any:
    """It reports once it is let go: each value on the way would start the model."""
    return styled(
        kind(description=title, continuous_update=False, **settings),
        title.lower().replace(" ", "-"),
    )
