"""From a file, in any of the formats, to a Table."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from bs4.dammit import UnicodeDammit

from ldlm_core.data.corpus import MIN_CLASS_IN_SPLIT
from ldlm_core.data.delimited import parse_delimited, parse_lines, parse_text
from ldlm_core.data.headers import HEAD_ROWS, named_header
from ldlm_core.data.json_files import parse_json
from ldlm_core.data.line_formats import LineFormat
from ldlm_core.data.rows import Table, check_size, make_table, quoted
from ldlm_core.data.text import NESTED
from ldlm_core.errors import InputError, first_line
from ldlm_core.runtime.progress import log

# What the readers raise on damage. Both XML parsers' errors are SyntaxErrors.
_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, SyntaxError, EOFError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
)
_JSON = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*[\[{][\s{]*"')
FORMATS = (".txt", ".csv", ".tsv", *_JSON, ".parquet", ".xlsx")
# Any ending in neither list, such as .0 or .pos, is taken for a text file's.
OTHER_FORMATS = (
    *(".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".tar", ".pkl", ".arrow"),
    *(".xls", ".ods", ".doc", ".docx", ".rtf", ".pdf", ".html", ".htm", ".xml", ".md", ".arff"),
    *(".py", ".ipynb", ".sh", ".log", ".yaml", ".yml", ".png", ".jpg"),
)


def read_table(path: Path, text_column: str, line_format: LineFormat | None = None) -> Table:
    """A file, or a folder with one text in each file."""
    kind = path.suffix.lower() if path.suffix.lower() in FORMATS else "text"
    try:
        table = _parse(path, text_column, line_format)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} can't be read as {kind} ({first_line(error)}). Check that it is whole, "
            "in that format, and not protected by a password or its permissions."
        ) from None
    if not table.rows:
        raise InputError(f"{path} is empty. Save or export it again.")
    return table


def visible_entries(folder: Path) -> list[Path]:
    try:
        return sorted(entry for entry in folder.iterdir() if entry.name[0] not in ".~")
    except OSError as error:
        raise InputError(f"{folder} can't be opened ({first_line(error)}).") from None


def _parse(path: Path, text_column: str, line_format: LineFormat | None) -> Table:
    suffix = path.suffix.lower()
    if line_format and (path.is_dir() or suffix in (*_JSON, ".parquet", ".xlsx")):
        raise InputError(f"line_format is for a text file, which {path} isn't. Leave it at auto.")
    if path.is_dir():
        return _read_texts(path)
    if suffix in OTHER_FORMATS:
        raise _unreadable(path)
    check_size(path, size=(size := path.stat().st_size))
    if not size:
        return make_table(path, [], "line")
    if suffix == ".parquet":
        return _read_parquet(path)
    if suffix == ".xlsx":
        return _read_workbook(path, text_column)
    text = _decode(path)
    if line_format:
        return parse_lines(path, text, line_format)
    if suffix in _JSON or (suffix not in FORMATS and _JSON_START.match(text)):
        return parse_json(path, text)
    return (parse_delimited if suffix in (".csv", ".tsv") else parse_text)(path, text, text_column)


def _unreadable(path: Path) -> InputError:
    return InputError(
        f"{path} isn't in a format that can be read. Unpack it if it is an archive, or save it as "
        f"one of {', '.join(FORMATS)}, with text in UTF-8."
    )


def _read_texts(folder: Path) -> Table:
    files = visible_entries(folder)
    for file in files:
        if not file.is_file() or file.suffix.lower() in (*FORMATS[1:], *OTHER_FORMATS):
            raise InputError(
                f"{folder} is read as one text a file, and {file.name} isn't a text file. "
                "Move it out."
            )
    if 0 < len(files) < MIN_CLASS_IN_SPLIT:
        raise InputError(
            f"{folder} is read as one text a file, and has only {len(files)}. For a sentence a "
            "line, save a file for each class, such as pos.txt or train/pos.txt."
        )
    sizes = {file: file.stat().st_size for file in files}
    check_size(folder, size=sum(sizes.values()))
    texts = enumerate(([_decode(file) if size else ""] for file, size in sizes.items()), 1)
    return make_table(folder, texts, "file", names=["text"])


def _decode(path: Path) -> str:
    """The file's characters, with every line end as \\n."""
    decoded = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text and path.suffix.lower() not in FORMATS:
        raise _unreadable(path)
    if decoded.contains_replacement_characters or text.count("\0") > len(text) / 4:
        raise InputError(
            f"{path} isn't text in UTF-8, UTF-16 with a byte-order mark, or Windows-1252. Save it "
            "as UTF-8; or, if it is a workbook, give it the extension .xlsx."
        )
    if not (encoding := decoded.original_encoding or "").startswith("utf-"):
        log.warning(
            "%s isn't UTF-8, and is read as %s. If its letters look wrong, save it as UTF-8.",
            path,
            encoding.capitalize(),
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_workbook(path: Path, text_column: str) -> Table:
    import openpyxl  # slow to import

    with zipfile.ZipFile(path) as archive:
        check_size(path, size=sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(), path.open("rb") as file:
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which aren't read
        with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheets = {
                sheet.title: make_table(path, enumerate(_sheet_rows(sheet), 1), "row")
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            }
    return _data_sheet(path, sheets, text_column)


def _sheet_rows(sheet: Any) -> Iterator[list[object]]:
    from openpyxl.utils.escape import unescape  # Excel stores a carriage return as _x000D_

    sheet.reset_dimensions()  # some programs state a wrong size, which would hide rows
    for row in sheet.iter_rows(values_only=True):
        yield [unescape(cell) if isinstance(cell, str) else cell for cell in row]


def _data_sheet(path: Path, sheets: dict[str, Table], text_column: str) -> Table:
    long = [name for name, table in sheets.items() if len(table.rows) > HEAD_ROWS]
    named = [name for name in long if named_header(sheets[name].rows, text_column) is not None]
    found = named or long or [max(sheets, key=lambda name: len(sheets[name].rows))]
    if len(found) > 1:
        raise InputError(
            f"{path} has data on several sheets: {quoted(found)}. Save one as a file of its own, "
            "or a folder with train, validation and test files."
        )
    if others := [name for name, table in sheets.items() if table.rows and name != found[0]]:
        log.warning("%s: reading the sheet %s, and not %s.", path, quoted(found), quoted(others))
    return sheets[found[0]]


def _read_parquet(path: Path) -> Table:
    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    size = sum(metadata.row_group(n).total_byte_size for n in range(metadata.num_row_groups))
    check_size(path, size=size, rows=metadata.num_rows, cells=metadata.num_rows * len(schema))
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    # As dictionaries, since the size above counts a repeated string only once.
    with pq.ParquetFile(path, read_dictionary=flat) as file:
        table = file.read(flat)
    columns = [
        _column_values(table[name]) if name in flat else [NESTED] * metadata.num_rows
        for name in schema.names
    ]
    return make_table(path, enumerate(zip(*columns, strict=True), 1), "row", names=schema.names)


def _column_values(column: Any) -> list[object]:
    if not pa.types.is_dictionary(column.type):
        return list(column.to_pylist())
    whole = column.combine_chunks()
    distinct = whole.dictionary.to_pylist()
    return [None if index is None else distinct[index] for index in whole.indices.tolist()]
