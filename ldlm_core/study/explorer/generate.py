"""The Generate tab calls a trained model's `Run` methods again whenever a control changes."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import ipywidgets as w
import numpy as np
import pandas as pd

from ldlm_core import InputError, Run
from ldlm_core.evaluation.scores import NO_LABEL
from ldlm_core.models.decoding import STRATEGIES
from ldlm_core.models.guides import EXAMPLE_WEIGHT
from ldlm_core.models.sentence.guides import CLASS_WEIGHT
from ldlm_core.models.words.guides import NgramProbe
from ldlm_core.study.config import is_active
from ldlm_core.study.display import python_to_open
from ldlm_core.study.experiment.building import built_in_class
from ldlm_core.study.explorer.listing import (
    Listing,
    VectorMap,
    changed_spans,
    describe_edit,
    div,
    sentence_html,
)
from ldlm_core.study.explorer.panels import (
    ResultPane,
    TrainingComparisons,
    TrainingTextControls,
    on_change,
    section,
    set_options,
    set_visible,
    styled,
    tab_layout,
)
from ldlm_core.study.explorer.sources import Source
from ldlm_core.study.request import guide_from_file, topics_in, toward


class _Mode(NamedTuple):
    button: str
    purpose: str
    texts: tuple[str, ...]  # the method's positional arguments
    options: tuple[str, ...]  # its keywords, apart from those that every method takes


_MODES = {  # by the name of the `Run` method
    "generate": _Mode(
        "Sample", "Sample new sentences from noise.", (), ("n", "length", "prompt", "keywords")
    ),
    "infill": _Mode("Infill", "The model fills each ___ gap.", ("template",), ("n", "length")),
    "rewrite": _Mode(
        "Rewrite",
        "The sentence is noised, then denoised. A higher strength lets more change.",
        ("text",),
        ("n", "strength", "keep"),
    ),
    "interpolate": _Mode(
        "Interpolate",
        "Two sentences are blended, and each blend is rewritten: the middle one at this strength.",
        ("start", "end"),
        ("n", "strength"),
    ),
    "trajectory": _Mode(
        "Out of noise",
        "Watch the model's estimate of the first sentence after each sampling step.",
        (),
        ("length",),
    ),
}
# The controls whose captions are not simply their arguments' names.
_CAPTIONS = {
    "n": "Sentences",
    "candidates": "Drafts",
    "text": "Sentence",
    "sampling_steps": "Steps",
}
_ARGUMENT = re.compile(r"""^(\w+)(?:=(?:(['"])((?:\\.|(?!\2).)*)\2|(\S+)))?""")
_UNLABELLED, _BETWEEN = -1, -2  # entries of the label dropdown, whose other values are strings
_MAPPED_SENTENCES = 200


@dataclass(frozen=True, repr=False)
class _GuideSpec:
    """A guide's specification is hashable, and its repr is the Python that makes the guide."""

    kind: str  # toward, like or tags
    text: str
    weight: float = 1.0
    file: str = ""

    def __repr__(self) -> str:
        tags = f"guide_from_file(run, {self.file!r}).toward("
        function = {"toward": "toward(run, ", "like": "run.guide_like(", "tags": tags}[self.kind]
        return f"{function}{self.text!r}, {self.weight:g})"


@lru_cache(8)  # fitting a guide takes longer than sampling with it
def _guide(spec: _GuideSpec, run: Run) -> Any:
    if spec.kind == "tags":
        if not spec.file:
            raise InputError(
                "The Tag file box is empty. Name a file with the columns text and tags."
            )
        return guide_from_file(run, spec.file).toward(spec.text, spec.weight)
    guide = run.guide_like if spec.kind == "like" else partial(toward, run)
    return guide(spec.text, spec.weight)


@dataclass(frozen=True)
class _Call:
    """A call of a `Run` method is hashable, and its string is the Python that repeats it."""

    method: str
    texts: tuple[str, ...]
    options: tuple[tuple[str, Any], ...]

    def __str__(self) -> str:
        options = (f"{name}={value!r}" for name, value in self.options)
        return f"run.{self.method}({', '.join([*map(repr, self.texts), *options])})"

    def listing(self, run: Run, source: Source) -> Listing:
        """Make the call, and list its sentences with their changed words highlighted."""
        for name, text in zip(_MODES[self.method].texts, self.texts, strict=True):
            if not text.strip():
                raise InputError(f"The {_caption(name)} box is empty. Fill it in, and press Enter.")
        options, imports = dict(self.options), python_to_open(run)
        try:
            if "guides" in options:
                options["guides"] = [_guide(own, run) for own in options["guides"]]
                imports += f"; from {toward.__module__} import guide_from_file, toward"
            texts: list[str] = getattr(run, self.method)(*self.texts, **options)
        except InputError as error:
            raise InputError(in_terms_of_controls(str(error))) from None
        rows = pd.DataFrame({"text": texts, "run": source.name, "call": str(self)})
        if self.method != "generate":
            # An edit is compared with its input, and a step of a sequence with the step before.
            before = self.texts * len(texts) if len(self.texts) == 1 else [texts[0], *texts[:-1]]
            rows["changed_spans"] = pd.Series(map(changed_spans, texts, before))
        if self.method == "rewrite":
            rows["edit"] = [describe_edit(text, self.texts[0]) for text in texts]
            obeyed = run.obeys(texts, label=options.get("label"), guides=options.get("guides"))
            rows["failed"] = ["the label or a guide" if own is False else None for own in obeyed]
        vector_map = None
        if self.method == "trajectory":
            rows["step"] = range(1, len(texts) + 1)
            if "length" not in run.controls:  # the map needs one vector for a sentence
                vector_map = _vector_map(run, source, options, len(texts))
        details = ["step", "edit", "failed"]
        return Listing(source.name, [f"{imports}; {self}"], rows, details, vector_map=vector_map)


def in_terms_of_controls(message: str) -> str:
    """Reword an error of the Python API, so that it names the tab's controls and buttons."""

    def name_control(match: re.Match[str]) -> str:
        name, _, string, number = match.groups()
        if string is None and number is None:
            return _caption(name) if name.islower() else name
        return f"{_caption(name)}: {number or f'“{string}”'}"

    message = _ARGUMENT.sub(name_control, message).replace(
        "Give source=….", "Fill in the Source box."
    )
    return re.sub(rf"(?<=\b[Uu]se )({'|'.join(_MODES)})\b", lambda m: _MODES[m[0]].button, message)


def _vector_map(run: Run, source: Source, options: dict[str, Any], steps: int) -> VectorMap:
    """Map the sampler's estimates among training sentences, or failing those, stored samples."""
    path: list[Any] = []
    run.generate(callback=lambda step: path.append(step.estimates[0][0, :2]), **options)
    kind, texts = "training sentences", source.corpus.train["text"] if source.corpus else None
    if texts is None:
        kind, texts = "the model's samples", _stored_sentences(source)
    points = {}
    for text in texts.sample(min(len(texts), _MAPPED_SENTENCES), random_state=0):
        with suppress(InputError):  # it may be longer than the model's limit
            points[text] = run.encode([text])[0][0, :2].numpy()
    caption = (
        f"The dots are {kind}, on the first two principal components of their vectors: point at "
        "one to read it. The line is the path of the estimate, and the disc is the current step."
    )
    places = np.array(list(points.values())).reshape(-1, 2)
    return VectorMap(list(points), places, np.stack(path[:steps]), caption)


def _stored_sentences(source: Source) -> "pd.Series[str]":
    """Return the model's distinct stored samples, or none if it has not been scored."""
    if not source.has_samples:
        return pd.Series([], dtype=str)
    return source.samples.query("variant == 'model' and words > 0")["text"].drop_duplicates()


class Controls:
    """Offer a control for each argument of the `Run` methods. Each shows the value in use.

    A control follows the current model's settings until the user changes it. The user's choice is
    then remembered, and applies to every model that allows it.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self.mode = w.ToggleButtons(options=[(mode.button, name) for name, mode in _MODES.items()])
        self.template, self.text = _text_box("template"), _text_box("text")
        self.start, self.end = _text_box("start"), _text_box("end")
        self.prompt = _text_box("prompt", "Text to continue")
        self.keywords = _text_box("keywords", "Words that must appear, separated by commas")
        self.source = _text_box("source", "The text to write a target for")
        self.keep = _text_box("keep", "Phrases that must stay, separated by commas")
        self.strength = _slider("strength", 0.5, 0, 1)
        self.label = w.Dropdown(description="Label", options=[(NO_LABEL, _UNLABELLED)])
        self.level, self._level_ends = _slider("level", 0.5, 0, 1), w.HTML()
        self.guidance = _slider("guidance", 1.0, 0, 8)
        self.toward = _text_box("toward", "Labels or words, with commas")
        self.toward_weight = _slider("weight", float(CLASS_WEIGHT), 0, 4 * CLASS_WEIGHT)
        self.like = _text_box("like", "A sentence")
        self.like_weight = _slider("weight", float(EXAMPLE_WEIGHT), 0, 4 * EXAMPLE_WEIGHT)
        self.tags = _text_box("tags", "One for each word; _ is any")
        self.tag_file = _text_box("tag_file", "With the columns text and tags")
        self.candidates = w.Dropdown(description=_caption("candidates"), options=[("any", 0)])
        self.n = _slider("n", 8, 1, 32)
        self.length = w.Dropdown(description=_caption("length"), options=[("any", 0)])
        self.sampling_steps = _slider("sampling_steps", 25, 1, 250)
        self.decoding = w.Dropdown(description="Decoding", options=list(STRATEGIES))
        self.temperature = _slider("temperature", 1.0, 0.01, 2)
        self.top_p = _slider("top_p", 1.0, 0.01, 1)
        self.seed = w.BoundedIntText(description="Seed", max=2**31 - 1)

        self._purpose = w.HTML()
        inputs = [self.source, self.template, self.text, self.keep, self.start, self.end]
        inputs += [self.prompt, self.keywords]
        steering = [self.label, self.level, self._level_ends, self.guidance]
        guides = [self.toward, self.toward_weight, self.like, self.like_weight]
        guides += [self.tags, self.tag_file]
        sampling = [self.n, self.length, self.candidates, self.sampling_steps, self.decoding]
        sampling += [self.temperature, self.top_p, self.seed]
        self.header = styled(w.VBox([self.mode, self._purpose, *inputs, self.strength]), "prompt")
        self._steering, self._guides = section("Steering", *steering), section("Guides", *guides)
        self.sections = [self._steering, self._guides, section("Sampling", *sampling)]

        self._run: Run | None = None
        self._suggestions, self._suggested_source = ["", ""], ""
        self._chosen: dict[w.Widget, Any] = {}  # the values that the user has set
        self._is_updating = False
        for control in [self.mode, *inputs, self.strength, *steering, *guides, *sampling]:
            control.observe(self._remember_choice, "value")

    def set_model(self, run: Run, sentences: Sequence[str] = (), source: str = "") -> None:
        """Fit the controls to a model. Two of its sentences are suggested as text to edit."""
        if self._run and self._run.config.latent != run.config.latent:  # its scale is another
            self._chosen.pop(self.toward_weight, None)
        self._run, self._suggested_source = run, source
        self._suggestions = [*sorted(sentences, key=lambda s: abs(len(s.split()) - 10)), "", ""][:2]
        self._update()

    def call(self) -> _Call:
        """Return the call that the controls describe."""
        mode, label = _MODES[self.mode.value], self.label.value
        names = [*mode.options, "level", "guidance", "sampling_steps", "decoding"]
        names += ["temperature", "top_p", "source", "candidates", "seed"]
        options = {"label": label if isinstance(label, str) else None}
        options |= {name: _value_in_use(getattr(self, name)) for name in names}
        options |= {name: options.get(name) or None for name in ("length", "candidates")}
        if label != _BETWEEN:
            options["level"] = None
        if self._run and "guides" in self._run.controls:
            weight, example = _value_in_use(self.toward_weight), _value_in_use(self.like)
            guides = [_GuideSpec("toward", topic, weight) for topic in topics_in(self.toward.value)]
            guides += [_GuideSpec("like", example, _value_in_use(self.like_weight))] * bool(example)
            if tags := _value_in_use(self.tags):
                guides.append(_GuideSpec("tags", tags, file=self.tag_file.value.strip()))
            options["guides"] = tuple(guides) or None  # type: ignore[assignment]
        texts = tuple(getattr(self, name).value for name in mode.texts)
        return _Call(self.mode.value, texts, tuple(p for p in options.items() if p[1] is not None))

    def _remember_choice(self, change: Any) -> None:
        if self._is_updating:
            return
        self._chosen[change.owner] = change.new
        if change.owner is self.level and self._run:  # the level and the label are one choice
            self._chosen[self.label] = dict(enumerate(self._run.labels)).get(change.new, _BETWEEN)
        elif change.owner is self.label:
            self._chosen.pop(self.level, None)
        self._update()
        self._callback()

    def _update(self) -> None:
        if self._run:
            self._is_updating = True
            try:
                self._set_values(self._run)
                self._set_visibility(self._run)
            finally:
                self._is_updating = False

    def _set_values(self, run: Run) -> None:
        config, chosen = run.config, self._chosen
        modes = [(m.button, k) for k, m in _MODES.items() if k != "infill" or k in run.controls]
        labels: list[tuple[str, Any]] = [(NO_LABEL, _UNLABELLED), *((k, k) for k in run.labels)]
        labels += [("(in between)", _BETWEEN)] * (len(run.labels) == 2)
        lengths = [("any", 0)]
        has_words, shortest = "keep" in run.controls, built_in_class(config).min_length
        if "length" in run.controls:
            unit = "words" if has_words else "tokens"
            lengths += [(f"{n} {unit}", n) for n in range(shortest, config.max_length + 1)]
        counts = sorted({1, 2, 4, 8, 16, 32, config.candidates} - {0})
        drafts = [("to suit the task", 0)] * (not config.candidates) + [(str(n), n) for n in counts]
        decodings = [(name, name) for name in STRATEGIES if not (has_words and name == "beam")]
        for control, options, usual in (
            (self.mode, modes, None),
            (self.label, labels, None),
            (self.length, lengths, None),
            (self.candidates, drafts, config.candidates),
            (self.decoding, decodings, config.decoding),
        ):
            choice = chosen.get(control, usual)
            set_options(control, options, choice if choice in dict(options).values() else usual)
        # The word model fills a few gaps in fewer steps.
        self.sampling_steps.description = "Most steps" if has_words else _caption("sampling_steps")
        weight = NgramProbe.default_weight if has_words else CLASS_WEIGHT
        self.toward_weight.max = 4 * weight
        self.toward_weight.value = chosen.get(self.toward_weight, weight)

        levels = dict(zip(run.labels, (0.0, 1.0), strict=False))
        self.level.value = levels.get(self.label.value, chosen.get(self.level, 0.5))
        usual_top_p = STRATEGIES[self.decoding.value].top_p  # None if it doesn't sample tokens
        for slider, setting in (
            (self.guidance, config.guidance),
            (self.sampling_steps, config.sampling_steps),
            (self.temperature, config.temperature),
            (self.top_p, config.top_p or usual_top_p or 1),
        ):
            slider.max = max(slider.max, setting)
            slider.value = round(chosen.get(slider, setting), 2)
        self.temperature.disabled = self.top_p.disabled = usual_top_p is None
        self.guidance.disabled = self.label.value == _UNLABELLED and not config.is_paired

        first, second = self._suggestions
        suggested = {self.template: _with_gap(first), self.text: first, self.start: first}
        for box, suggestion in (
            suggested | {self.end: second, self.source: self._suggested_source}
        ).items():
            box.value = chosen.get(box, suggestion)

    def _set_visibility(self, run: Run) -> None:
        mode, has_levels = _MODES[self.mode.value], len(run.labels) == 2
        self._purpose.value = div("note", mode.purpose)
        for name in {name for each in _MODES.values() for name in each.texts + each.options}:
            set_visible(getattr(self, name), name in mode.texts + mode.options)
        supported = {name: name in run.controls for name in ("length", "keep", "tags")}
        supported |= {"tag_file": supported["tags"], "source": run.config.is_paired}
        supported["candidates"] = is_active(run.config, "candidates")
        for name, is_supported in supported.items():
            control = getattr(self, name)
            control.disabled = not is_supported  # so that its value is not used
            if not is_supported or name not in ("length", "keep"):
                set_visible(control, is_supported)
        set_visible(self._steering, bool(run.labels) or run.config.is_paired)
        set_visible(self._guides, "guides" in run.controls)
        set_visible(self.level, has_levels)
        ends = "".join(div("note", label) for label in run.labels)
        self._level_ends.value = f'<div class="ldlm-ends">{ends}</div>' if has_levels else ""
        # Without a label the level is dimmed but not disabled, since moving it chooses a label.
        for slider in (self.level, self.guidance):
            (slider.add_class if self.guidance.disabled else slider.remove_class)("ldlm-idle")


class GenerateTab:
    """Show the sentences that the chosen model writes for the current controls."""

    def __init__(self, sources: Sequence[Source], comparisons: TrainingComparisons) -> None:
        self.model = w.Dropdown(description="Model", options=[(s.name, s) for s in sources])
        self.controls, self.player = Controls(self.refresh), _TrajectoryPlayer()
        self.pane = ResultPane(above=[self.player.widget], on_shown=self.player.load)
        self.training_text = TrainingTextControls(comparisons, self.pane)
        sidebar = [section("Run", self.model), *self.controls.sections, self.training_text.widget]
        self.widget = tab_layout(sidebar, self.controls.header, self.pane.widget)
        self._open = lru_cache(maxsize=1)(lambda source: source.open_run())  # one model in memory
        self._listing = lru_cache(maxsize=64)(lambda s, call: call.listing(self._open(s), s))
        self._current: Source | None = None
        on_change([self.model], self.refresh)

    def refresh(self) -> None:
        """Read the controls, and show what the model writes."""
        source = self.model.value
        if source is not self._current:
            self._current, sentences = source, []
            with suppress(InputError):  # a model can generate even if its samples are damaged
                sentences = _stored_sentences(source).tolist()
            with suppress(InputError, OSError):  # the pane meets the same error, and shows it
                run, example = self._open(source), ""
                if run.config.is_paired and source.corpus:
                    example = source.corpus.validation["source"].iloc[0]
                self.controls.set_model(run, sentences, example)
        call = self.controls.call()
        set_visible(self.training_text.widget, call.method != "trajectory")

        def listings() -> list[Listing]:
            listing = self._listing(source, call)
            if call.method == "trajectory":
                return [listing]
            return [self.training_text.annotate(listing, source, listing.rows["text"])]

        self.pane.show(listings)


class _TrajectoryPlayer:
    """Play a trajectory step by step, and stay hidden for any other listing."""

    def __init__(self) -> None:
        self._listing: Listing | None = None
        self.play = w.Play(1, min=1, max=1, show_repeat=False)
        self.step = styled(w.IntSlider(1, min=1, max=1, readout=False), "step")
        self.frame, self.map = styled(w.HTML(), "frame"), w.HTML()
        parts = [self.frame, w.HBox([self.play, self.step]), self.map]
        self.widget = styled(w.VBox(parts), "player")
        w.jslink((self.play, "value"), (self.step, "value"))
        on_change([self.step], self._draw)
        set_visible(self.widget, False)

    def load(self, listings: Sequence[Listing]) -> None:
        listing = next((listing for listing in listings if "step" in listing.rows), None)
        if listing is self._listing:
            return
        self._listing, self.play.playing = listing, False
        if listing:
            steps = len(listing.rows)
            self.play.value = self.step.value = 1
            self.play.max = self.step.max = steps
            self.play.interval = min(600, max(50, 10_000 // steps))  # about ten seconds in all
            self._draw()
            self.play.playing = True
        set_visible(self.widget, listing is not None)

    def _draw(self) -> None:
        if listing := self._listing:
            rows = listing.visible_rows
            index = min(self.step.value, len(rows)) - 1
            position = div("note", f"Step {index + 1} of {len(rows)}")
            self.frame.value = position + sentence_html(rows[index])
            self.map.value = listing.vector_map.html(index) if listing.vector_map else ""


def _caption(argument: str) -> str:
    return _CAPTIONS.get(argument, argument.replace("_", " ").capitalize())


def _text_box(argument: str, hint: str = "") -> w.Text:
    return w.Text(description=_caption(argument), placeholder=hint, continuous_update=False)


def _slider(argument: str, value: float, least: float, most: float) -> Any:
    """Make a slider that reports only on release, since every new value starts the model.

    A readout snaps to the slider's step, so a coarser one would show another value than is used.
    """
    kind, step = (w.IntSlider, 1) if isinstance(value, int) else (w.FloatSlider, 0.01)
    settings = {"min": least, "max": most, "step": step, "continuous_update": False}
    return styled(kind(value, description=_caption(argument), **settings), argument)


def _value_in_use(control: w.Widget) -> Any:
    """Return a control's value as the user sees it, or None if it is disabled or blank."""
    if control.disabled:
        return None
    if isinstance(control.value, str):
        return control.value.strip() or None
    return round(control.value, 2)


def _with_gap(text: str) -> str:
    """Make a template that keeps the first and the last third of a sentence."""
    words = text.split()
    kept = len(words) // 3
    return " ".join([*words[:kept], "___", *words[len(words) - kept :]])
