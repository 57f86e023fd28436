"""Read a user's file, in any supported format, as a table of strings."""

import csv
import io
import json
import re
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ldlm_core.data.columns import (
    HEADER_SEARCH_ROWS,
    LABEL_WORDS,
    SURE_TEXT_NAMES,
    TEXT_NAMES,
    Column,
    Row,
    Table,
    find_header,
    find_named_header,
)
from ldlm_core.data.corpus import MIN_CLASS_IN_SPLIT
from ldlm_core.data.line_formats import LineFormat
from ldlm_core.data.text import column_key, quoted
from ldlm_core.errors import InputError, first_line
from ldlm_core.models.progress import log
from ldlm_core.models.text import NESTED, cell_text

MAX_BYTES = 100_000_000  # of one file, on disk and unpacked
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
MAX_CHARACTERS = 100_000  # in a sentence, or in a line of a text file

_JSON = (".json", ".jsonl", ".ndjson")
_NOT_LINES = (*_JSON, ".parquet", ".xlsx")
_TABLES = (".csv", ".tsv")
FORMATS = (".txt", *_TABLES, *_NOT_LINES)
# An extension that is in neither list, such as .0 or .pos, is read as text.
UNSUPPORTED_FORMATS = (
    *(".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".tar", ".pkl", ".arrow"),
    *(".xls", ".ods", ".doc", ".docx", ".rtf", ".pdf", ".html", ".htm", ".xml", ".md", ".arff"),
    *(".py", ".ipynb", ".sh", ".log", ".yaml", ".yml", ".png", ".jpg"),
)
# The parsers raise these for a damaged file. The XML parsers' errors are SyntaxErrors.
_PARSER_ERRORS = (
    *(OSError, ValueError, LookupError, TypeError, SyntaxError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
)
_SEPARATORS = ("\t", ";", ",", "|")
_NO_SEPARATOR = "\x1f"  # for a file of one column: no text has this character
_CODE_FENCE = re.compile(r"\A```\w*$|^```\s*\Z", re.MULTILINE)  # around a table copied from a chat
_NOT_SPACE = re.compile(r"\S")

Rows = dict[int, Row]  # by the row's number, as the user's editor shows it


def read_table(
    path: Path, text_column: str, line_format: LineFormat | None = None, encoding: str = "utf-8"
) -> Table:
    """Read a file, or a folder with one text in each file. `text_column` helps find the header."""
    suffix = path.suffix.lower()
    if line_format and (path.is_dir() or suffix in _NOT_LINES):
        raise InputError(f"line_format is for a text file, which {path} isn't. Leave it at auto.")
    with _readable(path):
        if path.is_dir():
            return _read_folder_of_texts(path, encoding)
        if suffix == ".parquet":
            return _read_parquet(path)
        if suffix == ".xlsx":
            return _read_workbook(path, text_column)
        text = _decode(path, encoding)
        looks_like_json = suffix not in FORMATS and re.match(r'\s*[\[{][\s{]*"', text)
        if suffix in _JSON or (looks_like_json and not line_format):
            return _parse_json(path, text, text_column)
        return _parse_text(path, text, text_column, line_format)


def read_lines(path: Path, encoding: str, headers: Collection[str] = ()) -> Table:
    """Read a text file with one whole entry on each line. Its first may be one of `headers`."""
    if path.is_dir() or path.suffix.lower() in _NOT_LINES:
        raise InputError(f"{path} isn't a text file. Save it as .txt, with one entry on each line.")
    with _readable(path):
        text = _decode(path, encoding)
        rows = _numbered([line] for line in text.removesuffix("\n").split("\n"))
        if path.suffix.lower() in _TABLES:  # a spreadsheet puts quotes around a line with a comma
            rows = _split_cells(path, text, _NO_SEPARATOR)
    header = rows.get(1, [])
    # "topic" may be a class too, and then it occurs again.
    if column_key("".join(header)) in headers and list(rows.values()).count(header) == 1:
        return _make_table(path, "line", rows, header, [1], header)
    return _make_table(path, "line", rows, ["text"])


def clean_cells(table: Table, column: Column, clean: Callable[[str], str]) -> "pd.Series[str]":
    """Apply `clean` to a column of texts or labels, refusing cells that can be neither."""
    for number, cell in column.cells.items():
        if len(cell) > MAX_CHARACTERS:
            raise _too_long(table.place(number))
        if cell.startswith(NESTED):
            raise InputError(
                f"{table.place(number)}: {column.name!r} holds a list, an object or bytes. Give "
                "each row one sentence and at most one label, or choose other columns with "
                "text_column and label_column."
            )
    return column.cells.map(cache(clean))


def visible_entries(folder: Path) -> list[Path]:
    """List a folder in order, without hidden files and editors' lock files."""
    try:
        return sorted(entry for entry in folder.iterdir() if entry.name[0] not in ".~")
    except OSError as error:
        raise InputError(f"{folder} can't be opened ({first_line(error)}).") from None


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    """Check a file's format and size, and explain any error that its parser then raises."""
    suffix = path.suffix.lower()
    try:
        if not path.is_dir():
            if suffix.startswith(".conll"):
                raise InputError(
                    f"{path} is in a CoNLL format, which can't be read. Save it as a CSV file with "
                    "a row for each sentence, and the columns text and tags, both between spaces."
                )
            if suffix in UNSUPPORTED_FORMATS:
                raise _unsupported(path)
            if not (size := path.stat().st_size):
                raise InputError(f"{path} is empty. Save or export it again.")
            _check_size(path, size=size)
        yield
    except InputError:
        raise
    except _PARSER_ERRORS as error:
        raise InputError(
            f"{path} can't be read as {suffix if suffix in FORMATS else 'text'} "
            f"({first_line(error)}). Check that it is whole, in that format, and not protected by "
            "a password or its permissions."
        ) from None


def _decode(path: Path, encoding: str) -> str:
    """Return a file's text with Unix line ends, and without the BOMs that joined files keep."""
    data = path.read_bytes()
    try:
        text = data.decode(encoding).replace("\ufeff", "")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{path}, line {line} isn't {encoding} text. Correct that line, or name the file's "
            "encoding: encoding=cp1252 for Excel's CSV on Windows, utf-16 for its Unicode Text, "
            "and latin-1 for many older corpora. Unpack it if it is an archive."
        ) from None
    if text.count("\0") > len(text) / 100:  # a stray one is only cleaned away
        raise InputError(f"{_unsupported(path)} If it is UTF-16 text, set encoding=utf-16.")
    # Where there are line feeds, only they end a line. A stray return would shift all that follow.
    return re.sub(r"\r+\n", "\n", text).replace("\r", " " if "\n" in text else "\n")


def _parse_text(path: Path, text: str, text_column: str, line_format: LineFormat | None) -> Table:
    """Parse a CSV or TSV file as a table, and other text as lines unless it is clearly a table."""
    _check_size(path, rows=text.count("\n"))
    lines = dict(enumerate(text.removesuffix("\n").split("\n"), 1))
    for number, line in lines.items():
        if len(line) > MAX_CHARACTERS:
            raise _too_long(f"{path}, line {number}")
    head = [line for number, line in lines.items() if number <= 1000 and line.strip()]
    is_csv = path.suffix.lower() in _TABLES
    if not line_format and (is_csv or _is_table(head, text_column)):
        text = _CODE_FENCE.sub("", text)
        separator = _find_separator(_CODE_FENCE.sub("", "\n".join(head)).split("\n"), text_column)
        return _from_grid(path, "line", _split_cells(path, text, separator), text_column, separator)
    if is_csv:  # a spreadsheet puts quotes around a line that has a comma
        lines = {n: "".join(row) for n, row in _split_cells(path, text, _NO_SEPARATOR).items()}
    form = line_format or LineFormat("{text}")
    rows = {n: form.parse(s, f"{path}, line {n}") if s.strip() else [] for n, s in lines.items()}
    return _from_list(path, "line", rows, form.names)


def _split_cells(path: Path, text: str, separator: str) -> Rows:
    # Not pandas.read_csv: one stray quote either swallows the rows after it, or raises an error
    # that names no line, and a title above the header changes the number of columns.
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = {}, 1
    try:
        for row in reader:
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error("it spans rows")
            rows[number], number = row, reader.line_num + 1
    except csv.Error as error:
        if separator not in ("\t", _NO_SEPARATOR):
            raise InputError(
                f"{path}, line {number}: a quote isn't closed where its cell ends ({error}). Put "
                'the whole cell in quotes and double those inside it, as in "He said ""no"".".'
            ) from None
        # These files are often written without quoting, and then a quote is part of the text.
        lines = text.removesuffix("\n").split("\n")
        rows = {n: line.split(separator) for n, line in enumerate(lines, 1)}
    # Among several columns, a blank line is only spacing: an empty row has its separators.
    return {n: r for n, r in rows.items() if separator == _NO_SEPARATOR or r[1:] or _is_filled(r)}


def _is_table(lines: list[str], text_column: str) -> bool:
    """Decide whether a text file has tabs in nearly every line, or an unmistakable header."""
    names = SURE_TEXT_NAMES | LABEL_WORDS | {"id", column_key(text_column)}
    return sum("\t" in line.strip() for line in lines) > 0.9 * len(lines) or any(
        _regularity(rows)
        and find_named_header(rows[:1], text_column) is not None
        and names.intersection(map(column_key, rows[0]))
        for rows in (_trial_split(lines, separator) for separator in _SEPARATORS)
    )


def _find_separator(lines: list[str], text_column: str) -> str:
    """Return the header's separator or, with no known header, the one nearly every row has."""
    trials = {separator: _trial_split(lines, separator) for separator in _SEPARATORS}
    headers = {s: find_named_header(rows, text_column) for s, rows in trials.items()}
    widths = {s: len(trials[s][place]) for s, place in headers.items() if place is not None}
    if max(widths.values(), default=0) > 1:
        return max(widths, key=widths.__getitem__)
    if find_named_header(_trial_split(lines, _NO_SEPARATOR)[:1], text_column) is not None:
        return _NO_SEPARATOR
    best = max(trials, key=lambda separator: _regularity(trials[separator]))
    return best if _regularity(trials[best]) else _NO_SEPARATOR


def _trial_split(lines: list[str], separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # the wrong separator can make an endless cell: keep the rows so far
        rows.extend(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return list(filter(_is_filled, rows))


def _regularity(rows: list[Row]) -> float:
    """Return the fraction of rows of the commonest width, or 0 if many have only one cell."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(Counter(widths).values()) / len(rows) if len(widths) > 0.9 * len(rows) else 0


def _parse_json(path: Path, text: str, text_column: str) -> Table:
    """Parse JSON or JSON Lines, whatever the extension: JSON Lines are often saved as .json."""
    values = list(_json_values(path, text))
    records = _json_records(path, values[0]) if len(values) == 1 else values
    _check_size(path, rows=len(records))
    kinds = {type(record) for record in records if record is not None}
    if kinds <= {list}:
        return _from_grid(path, "record", _numbered(r or [] for r in records), text_column)
    if not kinds & {list, dict}:
        rows = _numbered([record] for record in records)
        return _make_table(path, "record", rows, [text_column if text_column != "auto" else "text"])
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict | None):
            raise InputError(f"{path}, record {number} isn't an object. Give all the same form.")
    records = [record or {} for record in records]
    _check_size(path, cells=len(set().union(*records)) * len(records))
    return _from_frame(path, "record", pd.DataFrame(records, dtype=object))


def _json_values(path: Path, text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while start := _NOT_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {error.lineno} isn't valid JSON at "
                f"{text[error.pos : error.pos + 20]!r} ({error.msg}). Look for a comment, a code "
                "fence, a comma after the last item, or a file cut short."
            ) from None
        yield value


def _json_records(path: Path, document: Any) -> list[Any]:
    """Find the list of records in any of the layouts that pandas and web APIs write."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    if {"columns", "data"} <= lists.keys() and all(isinstance(r, list) for r in lists["data"]):
        return [lists["columns"], *lists["data"]]
    tables = [key for key, value in lists.items() if value and isinstance(value[0], dict)]
    if len(tables) == 1 or len(lists) == 1:
        return lists[(tables or list(lists))[0]]
    if tables or len(set(map(len, lists.values()))) > 1:
        raise InputError(
            f"{path} holds several lists: {quoted(lists)}. Save one list of records in a file, or "
            "a folder with train, validation and test files."
        )
    if not lists:
        if not all(isinstance(value, dict) for value in document.values()):
            return [document]
        if len(document) > max(map(len, document.values()), default=0):
            return list(document.values())  # {id: record}, and not {column: {id: cell}}
        _check_size(path, cells=len(document) * len(set().union(*document.values())))
    return pd.DataFrame(lists or document, dtype=object).to_dict("records")


def _read_parquet(path: Path) -> Table:
    metadata = pq.read_metadata(path)
    size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
    rows, schema = metadata.num_rows, metadata.schema.to_arrow_schema()
    _check_size(path, size=size, rows=rows, cells=rows * len(schema))
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    # As dictionaries, since the size above counts a repeated string only once.
    with pq.ParquetFile(path, read_dictionary=flat) as file:
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return _from_frame(path, "row", frame.astype(object))


def _read_workbook(path: Path, text_column: str) -> Table:
    """Read the one visible sheet that holds data, leaving out short sheets of notes."""
    from openpyxl.utils.escape import unescape  # slow to import

    with zipfile.ZipFile(path) as archive:
        _check_size(path, size=sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which aren't read
        with pd.ExcelFile(file, engine="openpyxl") as book:
            visible = [s.title for s in book.book.worksheets if s.sheet_state == "visible"]
            frames = pd.read_excel(book, visible, header=None, dtype=object, na_filter=False)
    sheets = {name: _numbered(frame.to_numpy()) for name, frame in frames.items()}
    filled = {name: list(filter(_is_filled, rows.values())) for name, rows in sheets.items()}
    long = [name for name, rows in filled.items() if len(rows) > HEADER_SEARCH_ROWS]
    headed = [name for name in long if find_named_header(filled[name], text_column) is not None]
    found = headed or long or [max(filled, key=lambda name: len(filled[name]))]
    if len(found) > 1:
        raise InputError(
            f"{path} has data on several sheets: {quoted(found)}. Save one as a file of its own, "
            "or a folder with train, validation and test files."
        )
    if others := [name for name, rows in filled.items() if rows and name not in found]:
        log.warning("%s: reading the sheet %s, and not %s.", path, quoted(found), quoted(others))
    # Excel stores a carriage return as _x000D_.
    rows = {number: list(map(unescape, row)) for number, row in sheets[found[0]].items()}
    return _from_grid(path, "row", rows, text_column)


def _read_folder_of_texts(folder: Path, encoding: str) -> Table:
    files = visible_entries(folder)
    for file in files:
        if not file.is_file() or file.suffix.lower() in (*FORMATS[1:], *UNSUPPORTED_FORMATS):
            raise InputError(
                f"{folder} is read as one text a file, and {file.name} isn't a text file. "
                "Move it out."
            )
    if 0 < len(files) < MIN_CLASS_IN_SPLIT:
        raise InputError(
            f"{folder} is read as one text a file, and has only {len(files)}. For a sentence a "
            "line, save a file for each class, such as pos.txt or train/pos.txt."
        )
    _check_size(folder, size=sum(file.stat().st_size for file in files))
    rows = _numbered([_decode(file, encoding)] for file in files)
    return _make_table(folder, "file", rows, ["text"])


def _from_grid(path: Path, unit: str, rows: Rows, text_column: str, separator: str = "") -> Table:
    """Build a table from rows of cells, in which the header and any title are yet to be found."""
    numbers = [number for number, row in rows.items() if _is_filled(row)]
    if not numbers:
        return _make_table(path, unit, rows, [])
    start, headed = find_header([rows[number] for number in numbers], text_column)
    first = rows[numbers[start]]
    names = first if headed else []
    if separator:
        _refuse_ragged_rows(path, {n: rows[n] for n in numbers[start:]}, names, separator)
    if not headed:
        log.warning("%s has no header, so %s is read as data.", path, quoted(first))
    elif find_named_header([first], text_column) is None:
        log.warning("%s: taking %s as the header.", path, quoted(first))
    return _make_table(path, unit, rows, names, numbers[: start + headed], names)


def _from_list(path: Path, unit: str, rows: Rows, names: Row) -> Table:
    """Build a table from a list of sentences, which may begin with a header such as "text"."""
    top = [number for number, row in rows.items() if _is_filled(row)][:3]
    for place, number in enumerate(top):
        # Further down, a word such as "content" is more likely to be data.
        if column_key(rows[number][0]) in (SURE_TEXT_NAMES if place else TEXT_NAMES):
            return _make_table(path, unit, rows, names, top[: place + 1], rows[number])
    return _make_table(path, unit, rows, names)


def _from_frame(path: Path, unit: str, frame: pd.DataFrame) -> Table:
    cells: dict[str, Row] = {}
    for name, values in frame.items():
        column = [cell_text(value) for value in values.where(values.notna(), None).tolist()]
        # Some records may say "Text" where the others say "text".
        same = next((n for n in cells if column_key(n) == column_key(str(name))), None)
        if same is not None and not any(map(all, zip(cells[same], column, strict=True))):
            name, column = same, list(map(max, cells[same], column))
        cells[str(name)] = column
    rows = _numbered(zip(*cells.values(), strict=True))
    return _make_table(path, unit, rows, list(cells), header=list(cells))


def _make_table(
    path: Path,
    unit: str,
    rows: Rows,
    names: Row,
    top: Sequence[int] = (),
    header: Sequence[str] = (),
) -> Table:
    """Turn rows into columns. `top` numbers the rows of the title and header, which are no data."""
    body = {number: row for number, row in rows.items() if not top or number > top[-1]}
    data = {number: row for number, row in body.items() if _is_filled(row)}
    header_words = _words(header)
    repeats = [number for number, row in data.items() if _words(row) == header_words]
    empty = [number for number in body if number not in data]
    for number in repeats:
        del data[number]
    if not data:
        problem = "has a header and no rows" if top else "is empty"
        raise InputError(f"{path} {problem}. Save or export it again.")
    _check_size(path, rows=len(data), cells=len(data) * max(map(len, data.values())))
    index, columns = pd.Index(list(data)), []
    for place, (name, *cells) in enumerate(zip_longest(names, *data.values(), fillvalue=""), 1):
        if name.strip() or _is_filled(cells):
            by_place = f"column {place}" if str(place) in names else str(place)
            columns.append(Column(name.strip() or by_place, pd.Series(cells, index, object)))
    titles = list(top[:-1] if header else top)
    skipped = {"above the table": titles, "a repeat of the header": repeats}
    return Table(path, unit, columns, empty, skipped)


def _numbered(rows: Iterable[Iterable[object]]) -> Rows:
    return {number: list(map(cell_text, row)) for number, row in enumerate(rows, 1)}


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row))


def _words(row: Sequence[str]) -> Row:
    """Return a row as it is compared with the header. Alone, "Text" may be a real sentence."""
    cells = [cell.strip() for cell in row if cell.strip()]
    return [cell.lower() for cell in cells] if len(cells) > 1 else cells


def _refuse_ragged_rows(path: Path, rows: Rows, header: Row, separator: str) -> None:
    """Refuse rows in which an unquoted separator has cut the sentence short."""
    width = len(header) or Counter(map(len, rows.values())).most_common(1)[0][0]
    named = max((n for n, name in enumerate(header, 1) if name.strip()), default=width)
    for number, row in rows.items():
        # Without a header, nothing says that the longer rows are the right ones.
        if (len(row) > width and _is_filled(row[named:])) or (len(row) < width and not header):
            raise InputError(
                f"{path}, line {number} has {len(row)} cells where {width} are expected: "
                f"{quoted(row)}. Put quotes around text that contains {separator!r}; or, if each "
                "line is just a sentence, save the file as .txt."
            )


def _check_size(path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    for amount, limit, description in (
        (size, MAX_BYTES, f"{MAX_BYTES / 1e6:g} MB, unpacked"),
        (rows, MAX_ROWS, f"{MAX_ROWS:,} rows or lines"),
        (cells, MAX_CELLS, f"{MAX_CELLS:,} cells"),
    ):
        if amount > limit:
            raise InputError(
                f"{path} is past the limit of {description}. Save a random sample of its rows, "
                "with only the columns of text and labels."
            )


def _too_long(place: str) -> InputError:
    return InputError(
        f"{place} is past the limit of {MAX_CHARACTERS:,} characters. Divide the text into "
        "sentences, one in each row or line."
    )


def _unsupported(path: Path) -> InputError:
    return InputError(
        f"{path} isn't text, or in a format that can be read. Unpack it if it is an archive, or "
        f"save it as one of {', '.join(FORMATS)}, with the extension that matches."
    )
