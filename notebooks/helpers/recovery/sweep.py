"""This module plans and runs a sweep of recovery studies.

A study is a list of cells, and a cell recovers held-out sentences under one set of settings.
Finished cells are cached, so that a sweep resumes and studies share the cells that they both have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from ldlm_core import storage
from ldlm_core.data import Corpus, load_corpus
from ldlm_core.errors import InputError
from ldlm_core.models.device import Compute
from ldlm_core.models.files import key_of, read_record, write_record, write_text
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import log
from ldlm_core.study.config import setting
from ldlm_core.study.provenance import provenance
from ldlm_core.study.recovery.codec import SentenceCodec
from ldlm_core.study.recovery.decoders import (
    Decoder,
    TransformerDecoder,
    checked_dimension,
    checked_layer,
)
from ldlm_core.study.recovery.search import Search
from ldlm_core.study.sweeps import read_sweep
from notebooks.helpers.recovery.lstm import (
    LSTMDecoder,
    Training,
    Vocabulary,
    lstm_state_size,
    make_vocabulary,
    trained_model,
)

LSTM = "lstm"


class Trial(Search):
    """These settings choose a model, and the sentences that it should recover."""

    model: str = setting(
        "gpt2", "Language model: lstm, or a causal transformer's name, Hub id or folder"
    )
    dataset: str = setting("sst", "Corpus that the sentences come from")
    split: Literal["validation", "test"] = setting(
        "test", "Split that they come from: validation or test"
    )
    sentences: int = setting(100, "Number of sentences, if the split has as many", ge=1)
    tokens: tuple[int, int] = setting((1, 100), "Minimum and maximum tokens in a sentence")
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
    """These are all the settings of one cell in a study."""

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        if unused := sorted(self.model_fields_set & self.unused_settings):
            raise ValueError(f"{unused[0]} has no effect on model={self.model!r}. Leave it out")
        return self

    @property
    def unused_settings(self) -> set[str]:
        """Return the names of the settings that have no effect on this cell's model."""
        return {"layer"} if self.model == LSTM else set(Training.model_fields)


@dataclass(frozen=True)
class Study:
    """A study is a named list of cells that differ in a few settings."""

    name: str
    varied: list[str]  # the settings that differ between cells; the last is a figure's x-axis
    cells: list[Cell]


def plan(base: object, cells: object, only: object = None) -> list[Study]:
    """Return a study for each name in the sweep, or for those in `only`."""
    return [
        Study(name, series.varied, [Cell(**settings) for settings in series.cells])
        for name, series in read_sweep(base, cells, only).items()
    ]


def held_out(corpus: Corpus, trial: Trial, decoder: Decoder) -> pd.DataFrame:
    """Choose the trial's sentences. None occurs twice, or in the corpus's training text."""
    split = corpus.splits[trial.split]
    return sample_rows(
        split[~split["text"].isin(corpus.train["text"])], trial, trial.sentences, decoder
    )


def sample_rows(split: pd.DataFrame, trial: Trial, n: int, decoder: Decoder) -> pd.DataFrame:
    """Sample n rows of the trial's length, indexed by row number. A larger n only adds rows."""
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
    """Put a sentence's words in a random order."""
    words = text.split()
    return " ".join(words[i] for i in np.random.default_rng(seed).permutation(len(words)))


@dataclass(frozen=True)
class Results:
    """This is a study's record, in NAME.json and NAME.csv. It holds no corpus text."""

    name: str
    varied: list[str]
    planned: int  # more than the cells here, if the sweep was stopped
    cells: list[dict[str, Any]]  # each: settings, language_model, seconds, provenance
    scores: pd.DataFrame  # a row for each cell and sentence

    def write(self, folder: Path) -> None:
        """Write the record's two files into the folder."""
        # The scores go first, so that every cell that the record names has them.
        write_text(folder / f"{self.name}.csv", self.scores.to_csv(index=False))
        record = {"varied": self.varied, "planned": self.planned, "cells": self.cells}
        write_record(folder / f"{self.name}.json", record)

    @classmethod
    def read(cls, folder: Path, name: str) -> "Results":
        """Read the record of the study with this name."""
        record, scores = read_record(folder / f"{name}.json"), folder / f"{name}.csv"
        return cls(name, record["varied"], record["planned"], record["cells"], pd.read_csv(scores))


class Sweep:
    """This runs studies, after checking every cell's data, model, layer and dimension."""

    def __init__(self, studies: Sequence[Study], compute: Compute) -> None:
        self.studies, self._compute = studies, compute
        self._corpus, self._pretrained = cache(load_corpus), cache(partial(find_model, "model"))
        self._vocabulary = cache(self._make_vocabulary)
        self._lstm, self._transformer = lru_cache(1)(self._train), lru_cache(1)(self._load)
        self._settings = {cell: self._resolve(cell) for study in studies for cell in study.cells}

    def run(self, study: Study, folder: Path) -> Results:
        """Run one study, and rewrite its record in `folder` after each cell."""
        storage.ensure_writable(folder, "records")
        cells: list[dict[str, Any]] = []
        scores = []
        for number, cell in enumerate(study.cells):
            log.info("Study %s: cell %d of %d", study.name, number + 1, len(study.cells))
            measured = self._measured(cell)
            scores.append(pd.DataFrame({"cell": number, **measured.pop("scores")}))
            cells.append(measured)
            table = pd.concat(scores, ignore_index=True)
            results = Results(study.name, study.varied, len(study.cells), cells, table)
            results.write(folder)
        return results

    def _resolve(self, cell: Cell) -> dict[str, Any]:
        """Return the settings that affect a cell, with defaults resolved and no path among them."""
        settings = cell.model_dump(mode="json", exclude=cell.unused_settings)
        sources = [cell.dataset]
        if cell.optimiser == "cg":
            settings["learning_rate"] = None  # its line search sets the step
        if cell.model == LSTM:
            state_size = lstm_state_size(cell.width)
            named = {"corpora": cell.corpora, "train_on": cell.train_on or cell.corpora}
            settings |= {key: [self._corpus(c).name for c in own] for key, own in named.items()}
            sources += [*named["corpora"], *named["train_on"]]
        else:
            model = self._pretrained(cell.model)
            settings |= {"model": model.name, "revision": model.revision}
            settings["layer"] = checked_layer(model, cell.layer)
            state_size = model.architecture().get_text_config().hidden_size
        return settings | {
            "dimension": checked_dimension(cell.dimension, state_size),
            "dataset": self._corpus(cell.dataset).name,
            "fingerprints": [self._corpus(source).fingerprint for source in sources],
        }

    def _measured(self, cell: Cell) -> dict[str, Any]:
        folder = storage.cache_dir() / "recovery" / key_of(self._settings[cell])
        storage.ensure_writable(folder, "LDLM_CACHE_DIR")
        file = folder / "cell.json"
        record = storage.from_cache(
            file,
            lambda: write_record(file, self._measure(cell)),
            lambda: read_record(file),
        )
        del record["format_version"]
        return record

    def _measure(self, cell: Cell) -> dict[str, Any]:
        decoder, facts = self._decoder(cell)
        texts = held_out(self._corpus(cell.dataset), cell, decoder)["text"]
        rows = texts.index.tolist()
        sentences = list(map(shuffle_words, texts, rows)) if cell.shuffled else texts.tolist()
        started = self._compute.clock()
        table = SentenceCodec(decoder, cell).round_trips(sentences)
        seconds = self._compute.clock() - started
        scores = table.drop(columns=["text", "recovered"]).round(4).to_dict("list")
        return {
            "settings": self._settings[cell],
            "language_model": {"state_size": decoder.state_size, **facts},
            "seconds": round(seconds, 1),
            "provenance": provenance(self._compute),
            "scores": {"row": rows, "words": [len(text.split()) for text in texts], **scores},
        }

    def _decoder(self, cell: Cell) -> tuple[Decoder, dict[str, Any]]:
        if cell.model == LSTM:
            return self._lstm(Training(**cell.model_dump(include=set(Training.model_fields))))
        return self._transformer(cell.model, cell.layer), {}

    def _train(self, training: Training) -> tuple[Decoder, dict[str, Any]]:
        vocabulary = self._vocabulary(training.corpora, training.vocabulary)
        corpora = [self._corpus(name) for name in training.train_on or training.corpora]
        model, facts = trained_model(training, corpora, vocabulary, self._compute)
        return LSTMDecoder(model, vocabulary, self._compute), facts

    def _make_vocabulary(self, corpora: tuple[str, ...], size: int) -> Vocabulary:
        return make_vocabulary([self._corpus(name) for name in corpora], size)

    def _load(self, model: str, layer: int | None) -> Decoder:
        return TransformerDecoder(self._pretrained(model), layer, self._compute)
