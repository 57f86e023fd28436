"""Render lists of sentences as HTML and CSV. All text from a record, model or user is escaped."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from html import escape
from itertools import groupby, zip_longest
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ldlm_core import InputError, RunError
from ldlm_core.study.report import as_csv

Spans = list[tuple[int, int]]  # character offsets, as in a slice

# The kinds of highlight, with their legends. A listing holds each in a column `<kind>_spans`.
_HIGHLIGHTS = {"memorised": "memorised 4-gram", "found": "match", "changed": "changed"}
_DETAIL_FORMATS = {
    "edit": "{}",
    "source": "source: {}",
    "words": "{:,} words",
    "perplexity": "perplexity {:,.1f}",
    "memorisation": "{:.0%} memorised",
}
_WORD = re.compile(r"[^\W_]+(?:['’-][^\W_]+)*|\S")
_MAP_WIDTH, _MAP_HEIGHT, _MAP_MARGIN = 480, 300, 12


@dataclass(frozen=True, eq=False)
class VectorMap:
    """A map shows the sampler's path among real sentences, on two dimensions of their vectors."""

    texts: Sequence[str]
    points: NDArray[np.float32]  # [texts, 2]
    path: NDArray[np.float32]  # [steps, 2]
    caption: str

    def html(self, step: int) -> str:
        """Draw the map as SVG, with a marker on the given step, which counts from 0."""
        both = np.concatenate([self.points, self.path])
        scaled = (both - both.min(0)) / np.maximum(np.ptp(both, axis=0), 1e-9)
        pixels = _MAP_MARGIN + scaled * (np.array([_MAP_WIDTH, _MAP_HEIGHT]) - 2 * _MAP_MARGIN)
        points, path = np.split(pixels.round(1), [len(self.texts)])
        dots = "".join(
            f'<circle cx="{x}" cy="{y}" r="3.5"><title>{escape(text)}</title></circle>'
            for text, (x, y) in zip(self.texts, points, strict=True)
        )
        line = " ".join(f"{x},{y}" for x, y in path)
        return (
            f'<svg class="ldlm-map" viewBox="0 0 {_MAP_WIDTH} {_MAP_HEIGHT}" role="img" '
            f'aria-label="A map of sentence vectors">{dots}<polyline points="{line}"/>'
            f'<circle class="ldlm-current" cx="{path[step, 0]}" cy="{path[step, 1]}" r="6"/></svg>'
            + div("note", self.caption)
        )


@dataclass(frozen=True, eq=False)
class Listing:
    """A listing is one column of the explorer. One page of it is shown, and all is exported."""

    title: str
    notes: Sequence[str]
    rows: pd.DataFrame  # `text`, and whatever else is known of each sentence
    details: Sequence[str] = ()  # the columns to show under each text
    page: slice = field(default_factory=lambda: slice(None))
    is_complete: bool = True  # False while columns are still being computed
    vector_map: VectorMap | None = None

    @property
    def visible_rows(self) -> list[dict[Any, Any]]:
        """Return the rows of the current page."""
        return self.rows.iloc[self.page].to_dict("records")

    def with_note(self, note: str, **changes: Any) -> Self:
        """Return a copy with one more line under its title."""
        return replace(self, notes=[*self.notes, note], **changes)


def search_pattern(phrase: str) -> re.Pattern[str]:
    """Compile a pattern for the literal phrase, in any case and with any spacing."""
    return re.compile(r"\s+".join(map(re.escape, phrase.split())), re.IGNORECASE)


def found_spans(text: str, pattern: re.Pattern[str]) -> Spans:
    """Locate the matches of a search."""
    return [match.span() for match in pattern.finditer(text) if match[0]]


def changed_spans(text: str, before: str) -> Spans:
    """Locate the words of `text` that were inserted or replaced since `before`."""
    words = list(_WORD.finditer(text))
    matcher = SequenceMatcher(None, _WORD.findall(before), _WORD.findall(text), autojunk=False)
    return [
        (words[first].start(), words[stop - 1].end())
        for edit, _, _, first, stop in matcher.get_opcodes()
        if edit in ("insert", "replace")
    ]


def describe_edit(text: str, before: str) -> str | None:
    """Say what highlights can't show of an edit: the words that it only deleted, or no change."""
    old, new = _WORD.findall(before), _WORD.findall(text)
    edits = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    deleted = [" ".join(old[first:stop]) for edit, first, stop, *_ in edits if edit == "delete"]
    return "unchanged" if old == new else f"deleted: {' … '.join(deleted)}" if deleted else None


def div(style: str, text: str) -> str:
    """Escape text, and wrap it in an element of the CSS class `ldlm-<style>`."""
    return f'<div class="ldlm-{style}">{escape(text)}</div>'


def format_value(value: Any) -> str:
    """Format a cell, so that 3 stays "3" when a missing value has turned its column to floats."""
    return f"{value:.15g}" if isinstance(value, Real) else str(value)


def describe_error(error: BaseException) -> str:
    """Return an error's message, with its type unless it is one of our own."""
    is_ours = isinstance(error, InputError | RunError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"


def error_html(error: Exception) -> str:
    """Render an error in place of a listing."""
    return f'<div class="ldlm-problem" role="alert">{escape(describe_error(error))}</div>'


def sentence_html(row: Mapping[str, Any]) -> str:
    """Render a row's text with its highlights, which may overlap."""
    kinds: list[set[str]] = [set() for _ in row["text"]]
    for kind in _HIGHLIGHTS:
        for start, end in row.get(f"{kind}_spans", ()):
            for character_kinds in kinds[start:end]:
                character_kinds.add(kind)
    pieces = []
    for shared, group in groupby(zip(row["text"], kinds, strict=True), key=lambda pair: pair[1]):
        piece = escape("".join(character for character, _ in group))
        classes = " ".join(f"ldlm-{kind}" for kind in sorted(shared))
        pieces.append(f'<mark class="{classes}">{piece}</mark>' if shared else piece)
    return f'<div class="ldlm-text" dir="auto">{"".join(pieces)}</div>'


def table_html(listings: Sequence[Listing]) -> str:
    """Render the listings side by side, with their nth sentences in the same table row."""
    headings = "".join(
        f"<th>{div('title', each.title)}{''.join(div('note', note) for note in each.notes)}</th>"
        for each in listings
    )
    rows = zip_longest(*map(_cells, listings), fillvalue="")
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="ldlm-table"><table><thead><tr>{headings}</tr></thead>{body}</table></div>'


def legend_html(listings: Sequence[Listing]) -> str:
    """Render a key to the highlights that are on the page."""
    rows = [row for listing in listings for row in listing.visible_rows]
    keys = "".join(
        f'<span class="ldlm-{kind}">{legend}</span>'
        for kind, legend in _HIGHLIGHTS.items()
        if any(row.get(f"{kind}_spans") for row in rows)
    )
    return f'<div class="ldlm-legend">{div("note", "Key:")}{keys}</div>' if keys else ""


def export_link(listings: Sequence[Listing]) -> str:
    """Render a link that downloads every row as CSV, once all columns have been computed.

    The file is embedded in the link, so it reaches the user even if the kernel runs remotely.
    """
    count = sum(len(listing.rows) for listing in listings)
    if not (count and all(listing.is_complete for listing in listings)):
        return ""
    rows = pd.concat([listing.rows for listing in listings], ignore_index=True)
    rows = rows[list(dict.fromkeys(["run", "text", *rows.columns]))]
    rows = rows.drop(columns=[f"{kind}_spans" for kind in _HIGHLIGHTS], errors="ignore")
    address = "data:text/csv;charset=utf-8;base64," + base64.b64encode(as_csv(rows)).decode()
    caption = f"Export {count:,} {'row' if count == 1 else 'rows'} as CSV"
    return f'<a class="ldlm-export" download="samples.csv" href="{address}">{caption}</a>'


def _cells(listing: Listing) -> Iterator[str]:
    if not (rows := listing.visible_rows):
        yield div("hint", "Nothing to show. Widen the filters, or turn back a page.")
    for row in rows:
        parts = [_detail(name, row[name]) for name in listing.details if pd.notna(row.get(name))]
        if pd.notna(row.get("nearest")):
            nearest = f"Nearest in training ({row['similarity']:.2f}): {row['nearest']}"
            parts.append(div("nearest", nearest))
        yield sentence_html(row) + "".join(parts)


def _detail(name: str, value: Any) -> str:
    if name == "label":
        return div("label", format_value(value))
    if name in _DETAIL_FORMATS:
        return div("detail", _DETAIL_FORMATS[name].format(value))
    return div("detail", f"{name} {format_value(value)}")
