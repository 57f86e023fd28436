"""The Browse tab filters and searches stored samples, and shows two runs side by side."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ipywidgets as w
import pandas as pd

from ldlm_core import InputError
from ldlm_core.evaluation.scores import NO_LABEL
from ldlm_core.study.explorer.listing import Listing, div, format_value, found_spans, search_pattern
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

_UNBOUNDED = (0, math.inf)
_WORD_STOPS = (0, 3, 5, 8, 10, 12, 15, 20, 25, 30, 40, 50, 75, 100, math.inf)
_PERPLEXITY_STOPS = (0, 5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1000, math.inf)
_ORDERS = {  # the column to sort by, and whether it ascends
    "as sampled": None,
    "lowest perplexity": ("perplexity", True),
    "highest perplexity": ("perplexity", False),
    "shortest": ("words", True),
    "longest": ("words", False),
}
_MAX_FACET_VALUES = 50


@dataclass(frozen=True)
class Query:
    """A query holds the filters and the sort order of the Browse tab."""

    search: str = ""
    equal: Mapping[str, Any] = field(default_factory=dict)  # by column; None matches no value
    words: tuple[float, float] = _UNBOUNDED  # both ends are included
    perplexity: tuple[float, float] = _UNBOUNDED
    order: str = "as sampled"

    def select(self, samples: pd.DataFrame) -> pd.DataFrame:
        """Return the matching samples in order, with the search's matches in `found_spans`."""
        pattern = search_pattern(self.search)
        keep = pd.Series([bool(pattern.search(t)) for t in samples["text"]], samples.index, bool)
        for name, column in samples.reindex(columns=list(self.equal)).items():
            wanted = self.equal[str(name)]
            keep &= column.isna() if wanted is None else column == wanted
        for name, bounds in (("words", self.words), ("perplexity", self.perplexity)):
            if bounds != _UNBOUNDED:  # otherwise a sentence with no perplexity could never be seen
                keep &= samples[name].between(*bounds)
        matches = samples[keep]
        if order := _ORDERS[self.order]:
            matches = matches.sort_values(order[0], ascending=order[1], kind="stable")
        if self.search.strip():
            matches = matches.assign(
                found_spans=matches["text"].apply(found_spans, pattern=pattern)
            )
        return matches


def find_facets(sample_sets: Sequence[pd.DataFrame]) -> dict[str, list[Any]]:
    """Find the columns to filter by, such as label and seed, with the values that each takes."""
    samples = pd.concat(sample_sets).drop(columns=["text", "variant", "words", "perplexity"])
    facets = {}
    for name, column in samples.items():
        if column.map(pd.api.types.is_scalar).all():
            values = column.dropna().drop_duplicates().tolist()
            values.sort(key=lambda value: (isinstance(value, str), value))
            facets[str(name)] = [None, *values] if column.isna().any() else values
    return {name: values for name, values in facets.items() if 1 < len(values) <= _MAX_FACET_VALUES}


@dataclass(frozen=True)
class _SampleSet:
    """A sample set is one variant's samples from one source, and fills one column of the tab."""

    source: Source
    variant: str

    @property
    def samples(self) -> pd.DataFrame:
        return self.source.samples[self.source.samples["variant"] == self.variant]

    def listing(self, matches: pd.DataFrame, details: Sequence[str], page: slice) -> Listing:
        count = f"{len(matches):,} of {len(self.samples):,} match"
        if matches["perplexity"].notna().any():
            count += f" · their median perplexity is {matches['perplexity'].median():,.1f}"
        title, rows = f"{self.source.name} · {self.variant}", matches.assign(run=self.source.name)
        return Listing(title, [self.source.summary, count], rows, details, page)


class BrowseTab:
    """Show the stored samples that match the controls, for one source or two."""

    def __init__(self, sources: Sequence[Source], comparisons: TrainingComparisons) -> None:
        options = [(source.name, source) for source in sources]
        self.left = _SamplePicker("Run", options, self._change_samples)
        self.right = _SamplePicker("Beside", [("(nothing)", ""), *options], self._change_samples)
        self.search = w.Text(description="Search", placeholder="a word or phrase")
        self.facets: dict[str, w.Dropdown] = {}
        self._facet_box = w.VBox()
        self.words, words_row = _range_slider("Words", _WORD_STOPS)
        self.perplexity, perplexity_row = _range_slider("Perplexity", _PERPLEXITY_STOPS)
        self.order = w.Dropdown(description="Order", options=list(_ORDERS))
        self.page_size = w.Dropdown(description="Per page", options=[10, 100, 1000])
        self.pager = _Pager(self.refresh)
        self.pane = ResultPane(toolbar=[self.pager.widget])
        self.training_text = TrainingTextControls(comparisons, self.pane)
        sidebar = [
            section(
                "Samples", self.left.run, self.left.variant, self.right.run, self.right.variant
            ),
            section("Filters", self.search, self._facet_box, words_row, perplexity_row),
            section("List", self.order, self.page_size),
            self.training_text.widget,
        ]
        self.widget = tab_layout(sidebar, self.pane.widget)
        filters = [self.search, self.words, self.perplexity, self.order, self.page_size]
        on_change(filters, self.pager.rewind)
        self._update_facets()

    def refresh(self) -> None:
        """Read the controls, and show the matching samples."""
        sample_sets, size = self._sample_sets(), self.page_size.value
        equal = {name: facet.value[0] for name, facet in self.facets.items() if facet.value}
        query = Query(
            self.search.value, equal, self.words.value, self.perplexity.value, self.order.value
        )
        details = list(dict.fromkeys(["source", *self.facets, "words", "perplexity"]))

        def listings() -> list[Listing]:
            matches = [query.select(each.samples) for each in sample_sets]
            page = self.pager.page(max(map(len, matches)), size)
            return [
                self.training_text.annotate(
                    each.listing(rows, details, page), each.source, each.samples["text"]
                )
                for each, rows in zip(sample_sets, matches, strict=True)
            ]

        self.pane.show(listings)

    def _sample_sets(self) -> list[_SampleSet]:
        pickers = [picker for picker in (self.left, self.right) if picker.run.value]
        return [_SampleSet(picker.run.value, picker.variant.value) for picker in pickers]

    def _change_samples(self) -> None:
        self._update_facets()
        self.pager.rewind()

    def _update_facets(self) -> None:
        previous, self.facets = self.facets, {}
        with suppress(InputError):  # the pane meets the same error, and shows it
            for name, values in find_facets([s.samples for s in self._sample_sets()]).items():
                # A value is wrapped in a tuple, so that () can mean all, and (None,) no value.
                options = [(NO_LABEL if v is None else format_value(v), (v,)) for v in values]
                # Jupyter would typeset the text between two dollar signs as mathematics.
                self.facets[name] = w.Dropdown(description=name.capitalize().replace("$", ""))
                chosen = previous[name].value if name in previous else ()
                set_options(self.facets[name], [("(all)", ()), *options], chosen)
        on_change(self.facets.values(), self.pager.rewind)
        self._facet_box.children = list(self.facets.values())
        for facet in previous.values():
            facet.close()


class _SamplePicker:
    """Offer a source, and the variants of samples that it has."""

    def __init__(
        self, title: str, options: Sequence[tuple[str, object]], callback: Callable[[], None]
    ) -> None:
        self.run = w.Dropdown(description=title, options=options)
        self.variant = w.Dropdown(description="Variant")
        self._update_variants()
        on_change([self.run], self._update_variants)
        on_change([self.run], callback)
        on_change([self.variant], lambda: None if self._is_updating else callback())

    def _update_variants(self) -> None:
        variants: list[str] = []
        with suppress(InputError):  # the pane meets the same error, and shows it
            variants = list(self.run.value.samples["variant"].unique()) if self.run.value else []
        self._is_updating = True  # the dropdown passes through values that the user didn't choose
        set_options(self.variant, [(variant, variant) for variant in variants], "model")
        self._is_updating = False
        set_visible(self.variant, len(variants) > 1)


class _Pager:
    """Offer buttons for the previous and the next page."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback, self._number = callback, 0
        self.back = w.Button(description="‹", tooltip="Previous page")
        self.forward = w.Button(description="›", tooltip="Next page")
        self.position = w.HTML()
        self.widget = styled(w.HBox([self.back, self.position, self.forward]), "pager")
        self.back.on_click(lambda _: self._turn_to(self._number - 1))
        self.forward.on_click(lambda _: self._turn_to(self._number + 1))
        self._count = 1

    def rewind(self) -> None:
        self._turn_to(0)

    def page(self, rows: int, size: int) -> slice:
        """Show the position in a list of so many rows, and return the current page's rows."""
        self._count = max(1, math.ceil(rows / size))
        number = min(self._number, self._count - 1)
        self.position.value = div("note", f"Page {number + 1:,} of {self._count:,}")
        self.back.disabled, self.forward.disabled = number == 0, number == self._count - 1
        return slice(number * size, (number + 1) * size)

    def _turn_to(self, number: int) -> None:
        self._number = min(max(number, 0), self._count - 1)
        self._callback()


def _range_slider(title: str, stops: Sequence[float]) -> tuple[w.SelectionRangeSlider, w.HBox]:
    """Return a slider over the given stops, and a row that holds it and its readout."""
    options = [("∞" if stop == math.inf else str(stop), stop) for stop in stops]
    # The slider's own readout invites typing, which it then ignores.
    slider = w.SelectionRangeSlider(
        description=title, options=options, index=(0, len(stops) - 1), readout=False
    )
    readout = w.Label()
    w.dlink(
        (slider, "index"), (readout, "value"), lambda ends: "–".join(options[i][0] for i in ends)
    )
    return slider, styled(w.HBox([styled(slider, title.lower()), readout]), "range")
