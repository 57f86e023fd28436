"""Turn a DataFrame or a list of sentences into a file, so that it is read like any other corpus."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core import storage
from ldlm_core.errors import InputError
from ldlm_core.models.checks import checked_texts
from ldlm_core.models.files import atomic, key_of
from ldlm_core.models.text import cell_text


def stored_table(rows: Iterable[Any], folder: Path) -> Path:
    """Save the rows as a Parquet file under `folder`, in a subfolder named by their contents."""
    if isinstance(rows, pd.DataFrame):
        if rows.columns.has_duplicates:
            raise InputError("dataset has two columns of one name. Rename or remove one.")
        cells = rows.astype(object).where(rows.notna(), None)
        columns = {str(name): list(map(cell_text, own)) for name, own in cells.items()}
    elif isinstance(rows, Mapping):
        raise InputError(
            "dataset is a dict. Give pandas.DataFrame(dataset), or a list of sentences."
        )
    else:
        columns = {"text": checked_texts(rows, may_be_blank=True, name="dataset")}
    file = folder / key_of(list(columns.items())) / "table.parquet"

    def write() -> None:
        with atomic(file) as draft:
            pd.DataFrame(columns).to_parquet(draft)

    storage.ensure_made(write, file)
    return file
