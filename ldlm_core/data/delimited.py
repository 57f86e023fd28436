"""Text files, CSV and TSV: from characters to rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ldlm_core.data.headers import LABEL_WORDS, SURE_TEXT_NAMES, named_header
from ldlm_core.data.line_formats import LineFormat
from ldlm_core.data.rows import MAX_CHARACTERS, Row, Table, check_size, make_table, too_long
from ldlm_core.data.text import column_key
from ldlm_core.errors import InputError

_DELIMITERS = ("\t", ";", ",", "|")
_ONE_COLUMN = "\x1f"  # the csv module needs a delimiter, and no text has this one
_SAMPLE_LINES = 1000
_CODE_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)  # around a table copied from a chat


def parse_text(path: Path, text: str, text_column: str) -> Table:
    """A sentence a line, commas and all, unless it is plainly a table saved as .txt."""
    lines = _lines(path, text)
    head = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    tabbed = sum("\t" in line.strip() for line in head) > 0.9 * len(head)
    if tabbed or any(_is_headed_table(head, d, text_column) for d in _DELIMITERS):
        return parse_delimited(path, text, text_column)
    return parse_lines(path, text, LineFormat("{text}"))


def parse_lines(path: Path, text: str, line_format: LineFormat) -> Table:
    lines = enumerate(_lines(path, text), 1)
    rows = [(n, line_format.row(path, n, line)) for n, line in lines if line.strip()]
    top = [row for _, row in rows[:3]]  # a header may be below a title
    if rows and named_header([top[0][:1]], "auto") is not None:
        del rows[0]
    table = make_table(path, rows, "line", names=line_format.names)
    return replace(table, has_header=line_format.names in top)


def parse_delimited(path: Path, text: str, text_column: str) -> Table:
    text = _CODE_FENCE.sub("", text)
    lines = _lines(path, text)
    delimiter = _find_delimiter(lines[:_SAMPLE_LINES], text_column)
    try:
        return make_table(path, _quoted_rows(path, text, delimiter), "line", delimiter=delimiter)
    except _QuoteError:
        if delimiter not in ("\t", _ONE_COLUMN):
            raise
    # Such files are often written without quoting, and then a quote is part of its sentence.
    rows = enumerate((line.split(delimiter) for line in lines), 1)
    return make_table(path, rows, "line", delimiter=delimiter)


class _QuoteError(InputError):
    """The quotes in a file don't follow the rules of CSV."""


def _lines(path: Path, text: str) -> list[str]:
    check_size(path, rows=text.count("\n"))
    lines = text.split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_CHARACTERS:
            raise too_long(path, f"line {number}")
    return lines


def _quoted_rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, Row]]:
    """Strictly: read leniently, one stray quote swallows the rows after it."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    start = 1
    try:
        for row in reader:
            if delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error("it spans rows")
            yield start, row
            start = reader.line_num + 1
    except csv.Error as error:
        raise _QuoteError(
            f"{path}, line {start}: a quote isn't closed where its cell ends ({error}). Put the "
            'whole cell in quotes and double those inside it, as in "He said ""no"".".'
        ) from None


def _find_delimiter(lines: list[str], text_column: str) -> str:
    """The header's delimiter. Without a known header, the one that nearly every row has."""
    widths = {delimiter: _header_width(lines, delimiter, text_column) for delimiter in _DELIMITERS}
    if max(widths.values()) > 1:
        return max(widths, key=widths.__getitem__)
    if _header_width([line for line in lines if line.strip()][:1], _ONE_COLUMN, text_column):
        return _ONE_COLUMN
    evenness = {delimiter: _evenness(_loose_rows(lines, delimiter)) for delimiter in _DELIMITERS}
    return max(evenness, key=evenness.__getitem__) if any(evenness.values()) else _ONE_COLUMN


def _is_headed_table(lines: list[str], delimiter: str, text_column: str) -> bool:
    """It takes more than one word such as "content" to prove a first line no sentence."""
    rows = _loose_rows(lines, delimiter)
    if not _evenness(rows) or named_header(rows[:1], text_column) is None:
        return False
    telling = SURE_TEXT_NAMES | LABEL_WORDS | {"id", column_key(text_column)}
    return not telling.isdisjoint(map(column_key, rows[0]))


def _header_width(lines: list[str], delimiter: str, text_column: str) -> int:
    rows = _loose_rows(lines, delimiter)
    header = named_header(rows, text_column)
    return 0 if header is None else len(rows[header])


def _evenness(rows: list[Row]) -> float:
    """The share of rows with the commonest width; 0 if the delimiter is just punctuation."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(Counter(widths).values()) / len(rows) if len(widths) > 0.9 * len(rows) else 0


def _loose_rows(lines: list[str], delimiter: str) -> list[Row]:
    rows = []
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            rows += [row] if any(map(str.strip, row)) else []
    except csv.Error:  # a cell too long to be one: the rows before it must do
        pass
    return rows
