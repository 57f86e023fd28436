"""The explorer's HTML. Every string from a record, a model or a user is escaped here."""

import base64
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import groupby, zip_longest
from typing import Any

import pandas as pd

from ldlm_core.errors import InputError, RunError
from ldlm_core.study.explorer.marks import Mark
from ldlm_core.study.explorer.sheet import Sheet, plain
from ldlm_core.study.report import as_csv

_LEGEND = {"memorised": "memorised 4-gram", "found": "match", "changed": "changed"}
_DETAILS = {
    "words": "{:,} words",
    "perplexity": "perplexity {:,.1f}",
    "memorisation": "{:.0%} memorised",
}


def sentence(text: str, marks: Sequence[Mark] = ()) -> str:
    """Marks may overlap."""
    kinds: list[set[str]] = [set() for _ in text]
    for mark in marks:
        for own in kinds[mark.start : mark.end]:
            own.add(mark.kind)
    pieces = []
    for own, group in groupby(zip(text, kinds, strict=True), key=lambda pair: pair[1]):
        piece = escape("".join(character for character, _ in group))
        classes = " ".join(f"ldlm-{kind}" for kind in sorted(own))
        pieces.append(f'<mark class="{classes}">{piece}</mark>' if own else piece)
    return "".join(pieces)


def table(sheets: Sequence[Sheet]) -> str:
    """A column for each sheet, so that their nth sentences stand level."""
    headings = "".join(
        f"<th>{block('title', sheet.title)}{''.join(block('note', n) for n in sheet.notes)}</th>"
        for sheet in sheets
    )
    rows = zip_longest(*map(_cells, sheets), fillvalue="")
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="ldlm-table"><table><thead><tr>{headings}</tr></thead>{body}</table></div>'


def frame(sheet: Sheet, row: int) -> str:
    """One step of a trajectory, in large type."""
    step = block("note", f"Step {row + 1} of {len(sheet.rows)}")
    text = _text(sheet.rows["text"].iloc[row], sheet.marks[row])
    return f'<div class="ldlm-frame">{step}{text}</div>'


def legend(sheets: Sequence[Sheet]) -> str:
    used = {mark.kind for sheet in sheets for marks in sheet.marks for mark in marks}
    keys = (f'<span class="ldlm-{k}">{words}</span>' for k, words in _LEGEND.items() if k in used)
    return f'<div class="ldlm-legend">{block("note", "Key:")}{"".join(keys)}</div>' if used else ""


def download_link(sheets: Sequence[Sheet]) -> str:
    """The file travels in the link, so it reaches the reader wherever the kernel runs."""
    if not (count := sum(len(sheet.exported) for sheet in sheets)):
        return ""
    rows = pd.concat([sheet.exported for sheet in sheets], ignore_index=True)
    rows = rows[list(dict.fromkeys(["run", "text", *rows.columns]))]
    address = "data:text/csv;charset=utf-8;base64," + base64.b64encode(as_csv(rows)).decode()
    words = f"Export {count:,} {'row' if count == 1 else 'rows'} as CSV"
    return f'<a class="ldlm-export" download="samples.csv" href="{address}">{words}</a>'


def problem(error: Exception) -> str:
    return f'<div class="ldlm-problem" role="alert">{escape(explain(error))}</div>'


def explain(error: Exception) -> str:
    ours = isinstance(error, InputError | RunError)
    return str(error) if ours else f"{type(error).__name__}: {error}"


def block(style: str, text: str) -> str:
    return f'<div class="ldlm-{style}">{escape(text)}</div>'


def scale_ends(left: str, right: str) -> str:
    return f'<div class="ldlm-ends">{block("note", left)}{block("note", right)}</div>'


def _cells(sheet: Sheet) -> Iterator[str]:
    if sheet.rows.empty:
        yield block("hint", "Nothing to show. Widen the filters, or turn back a page.")
    for row, marks in zip(sheet.rows.to_dict("records"), sheet.marks, strict=True):
        yield _text(row["text"], marks) + _details(row, sheet.details) + _nearest(row)


def _text(text: str, marks: Sequence[Mark]) -> str:
    return f'<div class="ldlm-text" dir="auto">{sentence(text, marks)}</div>'


def _details(row: Mapping[Any, Any], names: Sequence[str]) -> str:
    return "".join(_detail(name, row[name]) for name in names if pd.notna(row[name]))


def _detail(name: str, value: Any) -> str:
    if name == "label":
        return block("label", plain(value))
    words = _DETAILS[name].format(value) if name in _DETAILS else f"{name} {plain(value)}"
    return block("detail", words)


def _nearest(row: Mapping[Any, Any]) -> str:
    if pd.isna(row.get("nearest")):
        return ""
    return block("nearest", f"Nearest in training ({row['similarity']:.2f}): {row['nearest']}")
