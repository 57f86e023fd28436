"""What a sweep measures: studies, each a list of cells, each one setting on some held-out text."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from ldlm_core.config import setting
from ldlm_core.data import Corpus
from ldlm_core.errors import InputError
from ldlm_core.recovery.options import Search, Training
from ldlm_core.recovery.steerable import Decoder
from ldlm_core.study.sweeps import read_sweep

LSTM = "lstm"


class Trial(Search):
    """A model, and the sentences that it is tried on."""

    model: str = setting("gpt2", "lstm, or a causal transformer's name, Hub id or folder")
    dataset: str = setting("sst", "Where the sentences come from")
    split: Literal["validation", "test"] = setting("test", "validation or test")
    sentences: int = setting(100, "Number of sentences, if the split has as many", ge=1)
    tokens: tuple[int, int] = setting((1, 100), "Fewest and most tokens in such a sentence")
    shuffled: bool = setting(False, "Put each sentence's words in a random order")

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if not 1 <= self.tokens[0] <= self.tokens[1] <= self.max_tokens:
            raise ValueError(
                f"tokens={list(self.tokens)} can't be used. Give the fewest and then the most, "
                f"between 1 and max_tokens={self.max_tokens}"
            )
        return self


class Cell(Training, Trial):
    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        if idle := sorted(self.model_fields_set & self.idle_settings):
            raise ValueError(f"{idle[0]} has no effect on model={self.model!r}. Leave it out")
        return self

    @property
    def idle_settings(self) -> set[str]:
        return {"layer"} if self.model == LSTM else set(Training.model_fields)


@dataclass(frozen=True)
class Study:
    name: str
    varied: list[str]  # the settings that differ between cells; the last is a figure's x-axis
    cells: list[Cell]


def plan(base: object, cells: object, only: object = None) -> list[Study]:
    """A study for each name in the sweep, or for those in `only`."""
    return [
        Study(name, series.varied, [Cell(**settings) for settings in series.cells])
        for name, series in read_sweep(base, cells, only).items()
    ]


def held_out(corpus: Corpus, trial: Trial, decoder: Decoder) -> pd.DataFrame:
    """The trial's sentences. None occurs twice, or in the corpus's training text."""
    split = corpus.splits[trial.split]
    return draw(split[~split["text"].isin(corpus.train["text"])], trial, trial.sentences, decoder)


def draw(split: pd.DataFrame, trial: Trial, n: int, decoder: Decoder) -> pd.DataFrame:
    """Random rows of the trial's length, under their row numbers. A larger n only adds rows."""
    split = split.iloc[np.random.default_rng(0).permutation(len(split))].drop_duplicates("text")
    sentences = decoder.tokenize(split["text"].tolist()) if len(split) else []
    fits = [trial.tokens[0] <= len(tokens) - 1 <= trial.tokens[1] for tokens in sentences]
    if not any(fits):
        raise InputError(
            f"dataset={trial.dataset!r} has no unseen sentence of {trial.tokens[0]} to "
            f"{trial.tokens[1]} tokens. Widen tokens, or name another dataset."
        )
    return split[fits].head(n)


def shuffle_words(text: str, seed: int) -> str:
    words = text.split()
    return " ".join(words[i] for i in np.random.default_rng(seed).permutation(len(words)))
