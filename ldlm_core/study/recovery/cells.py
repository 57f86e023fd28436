"""What a sweep measures: studies, each a list of cells, each one setting on some held-out text."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from ldlm_core.data import Corpus
from ldlm_core.errors import InputError, did_you_mean
from ldlm_core.recovery.decoder import Decoder
from ldlm_core.recovery.settings import Search, Training, setting

LSTM = "lstm"


class Trial(Search):
    """A model, and the sentences that it is tried on."""

    model: str = setting("gpt2", "lstm, or a causal transformer's name, Hub id or folder")
    dataset: str = setting("sst", "Where the sentences come from")
    split: Literal["validation", "test"] = setting("test", "validation or test")
    sentences: int = setting(100, "Number of sentences, if the split has as many", ge=1)
    tokens: tuple[int, int] = setting((1, 100), "Fewest and most tokens in such a sentence")

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if not 1 <= self.tokens[0] <= self.tokens[1] <= self.max_tokens:
            raise ValueError(
                f"tokens={list(self.tokens)} can't be used. Give the fewest and then the most, "
                f"between 1 and max_tokens={self.max_tokens}"
            )
        return self


class Cell(Training, Trial):
    shuffled: bool = setting(False, "Put each sentence's words in a random order")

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


def plan(studies: Mapping[str, Any], shared: Mapping[str, Any], only: object = None) -> list[Study]:
    """The studies that `only` names, as a list or between commas; all, if it is empty."""
    if not (_is_settings(studies) and studies and _is_settings(shared)):
        raise InputError(
            "studies must map each study's name to its settings, and shared must hold settings. "
            "See params/recovery-lstm.yaml, which papermill takes with -f."
        )
    given = only if isinstance(only, list) else str(only or "").split(",")
    names = [name for name in (str(name).strip() for name in given) if name]
    for name in names:
        if name not in studies:
            hint = did_you_mean(name, studies) or f" The studies are: {', '.join(studies)}."
            raise InputError(f"There is no study {name!r}.{hint}")
    return [_study(name, studies[name], shared) for name in names or studies]


def _study(name: str, given: Any, shared: Mapping[str, Any]) -> Study:
    """Each of `cases` (a list of settings) is crossed with each of `vary`'s lists of values."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"A study's name is its file's, so {name!r} won't do. Use a-z, 0-9 and -.")
    fixed: dict[str, Any] = dict(given) if _is_settings(given) else {"vary": None}
    cases, vary = fixed.pop("cases", [{}]), fixed.pop("vary", {})
    lists: list[Any] = [cases, *vary.values()] if _is_settings(vary) else [None]
    if not all(isinstance(own, list) and own for own in lists) or not all(map(_is_settings, cases)):
        raise InputError(
            f"The study {name!r} can't be read. Give it settings; under vary, a list of values "
            "for each setting; under cases, a list of settings."
        )
    cells = [
        Cell(**{**shared, **fixed, **case, **dict(zip(vary, values, strict=True))})
        for case, *values in itertools.product(*lists)
    ]
    return Study(name, list(dict.fromkeys(itertools.chain(*cases, vary))), cells)


def _is_settings(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(name, str) for name in value)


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
