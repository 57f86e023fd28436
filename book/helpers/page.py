"""Display a chapter's tables, figures and samples as HTML, with all of a record's text escaped."""

import base64
import io
import re
from collections.abc import Collection, Iterable
from html import escape
from typing import Any
from urllib.parse import urlencode

import pandas as pd
from IPython.display import display
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from book.helpers.names import grid_name, heading, name
from ldlm_core.evaluation.scores import FROZEN_DECODER, MODEL
from ldlm_core.study.display import without_formulas
from ldlm_core.study.report import format_number

OURS, PUBLISHED = ("Ours",), ("Published",)  # where a table's or figure's numbers come from
BOTH = OURS + PUBLISHED
_PHONE_INCHES = 3.7
_LABEL_LENGTH = 20  # characters, above which a label wraps on a phone to leave room for the numbers


def table(
    rows: pd.DataFrame, caption: str, by: Collection[str] = OURS, decoder: str | None = None
) -> None:
    """Show a table with a caption. A `run` column links to each run's samples, by its `decoder`."""
    if rows.empty:
        return notice(f"No record: {_subject(caption)}.")
    flat = rows.reset_index(drop=not any(rows.index.names))
    if "grid" in flat:
        flat["grid"] = flat["grid"].map(grid_name)
    cells = {k: _links(flat, decoder) if k == "run" else flat[k].map(_cell) for k in flat.columns}
    head = "".join(f"<th>{as_text(heading(title))}</th>" for title in cells)
    body = "".join(
        f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in zip(*cells.values(), strict=True)
    )
    grid = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return html(f'<figure>{_caption(caption, by)}<div class="ldlm-scroll">{grid}</div></figure>')


def figure(drawn: Figure, caption: str, by: Collection[str] = OURS) -> None:
    """Show a figure with a caption, in a wide layout and in one for phones."""
    wide, narrow = _address(drawn), _address(for_a_phone(drawn))
    image = f'<img src="{wide}" alt="{escape(_subject(caption))}">'
    picture = f'<picture><source media="(max-width: 600px)" srcset="{narrow}">{image}</picture>'
    html(f"<figure>{picture}{_caption(caption, by)}</figure>")


def sentences(tagged: Iterable[Any], caption: str) -> None:
    """Show generated text, given as pairs of a tag and a sentence."""
    items = "".join(
        f'<li><span class="ldlm-tag">{as_text(name(tag))}</span> <bdi>{as_text(text)}</bdi></li>'
        for tag, text in tagged
    )
    html(f'<figure>{_caption(caption, OURS)}<ul class="ldlm-samples">{items}</ul></figure>')


def notice(text: str) -> None:
    """Show a notice, such as that a record is missing."""
    html(f'<p class="ldlm-notice">{as_text(text)}</p>')


def html(markup: str) -> None:
    """Show markup that is already escaped, and keep MathJax from reading it."""
    wrapped = f'<div class="ldlm tex2jax_ignore mathjax_ignore">{markup}</div>'
    display({"text/html": wrapped}, raw=True)


def as_text(text: str) -> str:
    """Escape text so that it is read as neither HTML nor a formula."""
    return without_formulas(escape(text))


def as_number(value: float) -> str:
    """Format a number for the book: with two decimals below 10, and with a true minus sign."""
    return format_number(value, 2 if abs(value) < 10 else 0).replace("-", "−")


def as_svg(drawn: Figure) -> str:
    """Render a figure as SVG. The same figure always gives the same bytes."""
    for label in drawn.findobj(Text):
        if "mathdefault" not in label.get_text():  # a name from a record may hold dollars
            label.set_parse_math(False)
    buffer = io.StringIO()
    with rc_context({"svg.hashsalt": "ldlm"}):  # the same figure gives the same file
        drawn.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def for_a_phone(drawn: Figure) -> Figure:
    """Stack a figure's panels in one column, in place, so that its labels keep their size."""
    panels: list[Any] = drawn.axes
    height = drawn.get_figheight() / panels[0].get_gridspec().nrows * len(panels)
    column = drawn.add_gridspec(len(panels))
    for place, panel in enumerate(panels):
        panel.set_subplotspec(column[place])
        if isinstance(panel.xaxis.get_major_locator(), MaxNLocator):  # more ticks would overprint
            panel.locator_params(axis="x", nbins=3)
    for legend in list(drawn.legends):
        labels = [text.get_text() for text in legend.get_texts()]
        entries: Any = legend.legend_handles, labels
        drawn.legend(*entries, loc="outside lower center", frameon=False)
        legend.remove()
        height += 0.2 * len(labels)
    drawn.set_size_inches(_PHONE_INCHES, height)
    return drawn


def _address(drawn: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(as_svg(drawn).encode()).decode()


def _cell(value: Any) -> str:
    if pd.isna(value):
        return "–"
    text = as_number(value) if isinstance(value, float) else as_text(name(value))
    is_long_label = len(text) > _LABEL_LENGTH and re.search("[a-z]{3}", text)  # not an interval
    return f'<span class="ldlm-label">{text}</span>' if is_long_label else text


def _links(rows: pd.DataFrame, decoder: str | None) -> Any:
    """Link each row's run to the samples that the row is about."""
    links = []
    for row in rows.to_dict("records"):
        by = {"frozen": FROZEN_DECODER, "tuned": MODEL}.get(decoder or "", row.get("variant"))
        address = urlencode({"run": row["run"]} | ({"by": name(by)} if by else {}))
        links.append(f'<a href="gallery.html#{escape(address)}">{as_text(row["run"])}</a>')
    return links


def _subject(caption: str) -> str:
    """Return a caption's first sentence."""
    return caption.split(". ")[0].removesuffix(".")


def _caption(caption: str, by: Collection[str]) -> str:
    badges = "".join(f'<span class="ldlm-badge ldlm-{kind.lower()}">{kind}</span> ' for kind in by)
    return f"<figcaption>{badges}{as_text(caption)}</figcaption>"
