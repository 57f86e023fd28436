"""A user's file as rows of strings, and the limits on its size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ldlm_core.data.text import cell_text
from ldlm_core.errors import InputError

MAX_BYTES = 100_000_000  # of one file, on disk and unpacked
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
MAX_CHARACTERS = 100_000  # in a sentence, or in a line of a text file

Row = list[str]


@dataclass(frozen=True)
class Table:
    """The rows that aren't empty. Unless the format gives `names`, the header is among them."""

    path: Path
    rows: list[Row]
    numbers: list[int]  # each row's place in the file, as its editor shows it
    unit: str  # what those numbers count: "line", "row", "record" or "file"
    names: Row | None = None
    delimiter: str | None = None
    has_header: bool = False  # whether a text file's own first lines give these `names`


def make_table(
    path: Path,
    numbered_rows: Iterable[tuple[int, Sequence[object]]],
    unit: str,
    names: Row | None = None,
    delimiter: str | None = None,
) -> Table:
    """Stops reading as soon as a limit is passed."""
    rows, numbers, cells = [], [], 0
    for number, values in numbered_rows:
        row = [cell_text(value) for value in values]
        if any(map(str.strip, row)):
            rows.append(row)
            numbers.append(number)
            cells += len(row)
            check_size(path, rows=len(rows), cells=cells)
    return Table(path, rows, numbers, unit, names, delimiter)


def check_size(path: Path, *, size: int = 0, rows: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES:
        limit = f"{MAX_BYTES / 1e6:g} MB, unpacked"
    elif rows > MAX_ROWS:
        limit = f"{MAX_ROWS:,} rows or lines"
    elif cells > MAX_CELLS:
        limit = f"{MAX_CELLS:,} cells"
    else:
        return
    raise InputError(
        f"{path} is past the limit of {limit}. Save a random sample of its rows, with only the "
        "columns of text and labels."
    )


def too_long(path: Path, place: str) -> InputError:
    return InputError(
        f"{path}, {place} is past the limit of {MAX_CHARACTERS:,} characters. Divide the text "
        "into sentences, one in each row or line."
    )


def quoted(values: Iterable[str], most: int = 8) -> str:
    """A few of a file's values, short enough for a message."""
    shown = [repr(value if len(value) <= 60 else value[:59] + "…") for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "")
