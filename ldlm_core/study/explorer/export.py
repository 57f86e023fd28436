"""What is shown, as a CSV file in which no text can become a formula."""

import csv
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ldlm_core.study.explorer.sheet import Sheet

# Where a cell can begin: a spreadsheet set to split at semicolons or tabs ignores our quotes.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')


def as_csv(sheets: Sequence[Sheet]) -> bytes:
    table = pd.concat([sheet.rows for sheet in sheets], ignore_index=True)
    table = table[list(dict.fromkeys(["run", "text", *table.columns]))]
    safe = table.astype(object).map(_defused).rename(columns=_defused)
    text = safe.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\r\n")
    return text.encode("utf-8-sig", errors="replace")  # without the mark, Excel guesses Latin-1


def _defused(cell: Any) -> Any:
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
