"""A list of sentences as it is shown and exported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import pandas as pd

from ldlm_core.study.explorer.marks import Mark
from ldlm_core.study.explorer.training_text import TrainingText


@dataclass(frozen=True, eq=False)
class Sheet:
    title: str
    notes: Sequence[str]
    rows: pd.DataFrame  # `text`, and whatever else is known of each sentence
    marks: Sequence[Sequence[Mark]]  # of each row's text
    details: Sequence[str] = ()  # the columns to show under each text
    matches: pd.DataFrame | None = None  # if `rows` is only a page of them
    picture: str = ""  # markup of our own, to show beside a trajectory

    @property
    def exported(self) -> pd.DataFrame:
        """Every match. The training text has been compared only with the page."""
        if self.matches is None:
            return self.rows
        return self.matches.join(self.rows.drop(columns=list(self.matches)))

    def with_note(self, note: str) -> "Sheet":
        return replace(self, notes=[*self.notes, note])

    def with_memorised(self, training: TrainingText) -> "Sheet":
        texts = self.rows["text"]
        rows = self.rows.assign(memorisation=[training.memorisation(text) for text in texts])
        pairs = zip(self.marks, texts, strict=True)
        marks = [[*own, *training.memorised(text)] for own, text in pairs]
        return replace(self, rows=rows, marks=marks, details=[*self.details, "memorisation"])

    def with_nearest(self, training: TrainingText) -> "Sheet":
        found = [training.nearest(text) for text in self.rows["text"]]
        columns = pd.DataFrame(found, index=self.rows.index, columns=["nearest", "similarity"])
        return replace(self, rows=self.rows.assign(**columns))


def plain(value: Any) -> str:
    """A cell as people write it: 3, though a gap in its column has made it 3.0."""
    return f"{value:.15g}" if isinstance(value, Real) else str(value)
