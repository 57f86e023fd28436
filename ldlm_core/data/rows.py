"""Read the inputs of a command that works row by row, with none of a corpus's guesses.

A text file has one input on each line. Any other file is a table, whose columns go by their names.
"""

import json
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pandas as pd

from ldlm_core.data.columns import column_named
from ldlm_core.data.readers import FORMATS, clean_cells, read_lines, read_table
from ldlm_core.data.text import column_key, quoted, undefused
from ldlm_core.errors import InputError
from ldlm_core.models.progress import log
from ldlm_core.models.text import NESTED, on_one_line


class RowFile:
    """A row file has the column `needed`, which a text file's lines stand for, and maybe others."""

    def __init__(self, path: str | PathLike[str], needed: str, encoding: str = "utf-8") -> None:
        self.path = Path(path).expanduser()
        self.is_lines = self.path.suffix.lower() not in FORMATS[1:]
        if self.is_lines:
            self._table, needed = read_lines(self.path, encoding), "text"
        else:
            self._table = read_table(self.path, needed, encoding=encoding)
        self.names = [column.name for column in self._table.columns]
        if not self.find(needed):
            raise InputError(
                f"{self.path} has no column {needed!r} among {quoted(self.names)}. Name another "
                "with text_column, add a header, or save one input to a line in a .txt file."
            )
        for reason, numbers in self._table.skipped_rows.items():
            if numbers:
                log.warning("%s is skipped, as it is %s.", self.place(numbers[0]), reason)
        filled = self._table.columns[0].cells.index
        self._numbers = sorted([*filled, *self._table.empty_rows])
        self.inputs = self.cells(needed, "text_column")

    def place(self, number: object) -> str:
        """Name a row as the user's editor shows it."""
        return self._table.place(number)

    def find(self, *names: str) -> str | None:
        """Return the first of these names that a column has."""
        keys = set(map(column_key, self.names))
        return next((name for name in names if column_key(name) in keys), None)

    def cells(self, name: str, setting: str) -> "pd.Series[str]":
        """Return a column by its rows' numbers, letter for letter. An empty row has ""."""
        column = column_named(self._table, name, setting)
        cells = clean_cells(self._table, column, self._as_written)
        return cells.reindex(self._numbers, fill_value="")

    def lists(self, names: Sequence[str], setting: str) -> "pd.Series[list[str]]":
        """Gather each row's texts from several columns, whose cells may themselves be lists."""
        rows: dict[int, list[str]] = {number: [] for number in self._numbers}
        for name in names:
            for number, cell in column_named(self._table, name, setting).cells.items():
                if cell == NESTED:
                    raise InputError(f"{self.place(number)}: {name!r} is no text or list of texts.")
                texts = json.loads(cell.removeprefix(NESTED)) if cell.startswith(NESTED) else [cell]
                rows[int(str(number))] += filter(None, map(self._as_written, texts))
        return pd.Series(rows)

    def _as_written(self, cell: str) -> str:
        return on_one_line(undefused(cell) if self.path.suffix.lower() == ".csv" else cell)
