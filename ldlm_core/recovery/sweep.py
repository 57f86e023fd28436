"""Running studies. A finished cell is kept in the cache, so a sweep resumes and studies share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data import load_corpus
from ldlm_core.recovery import lstm
from ldlm_core.recovery.lstm_training import make_vocabulary, trained_model
from ldlm_core.recovery.options import Training
from ldlm_core.recovery.sentence_space import checked_dimension
from ldlm_core.recovery.sentences import SentenceCodec
from ldlm_core.recovery.steerable import Decoder
from ldlm_core.recovery.studies import LSTM, Cell, Study, held_out, shuffle_words
from ldlm_core.recovery.transformer import TransformerDecoder, checked_layer
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.pretrained import find_model
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import provenance


@dataclass(frozen=True)
class Results:
    """A study's record: NAME.json and NAME.csv. It holds row numbers, and no corpus text."""

    name: str
    varied: list[str]
    planned: int  # more than the cells here, if the sweep was stopped
    cells: list[dict[str, Any]]  # each: settings, language_model, seconds, provenance
    scores: pd.DataFrame  # a row for each cell and sentence

    def write(self, folder: Path) -> None:
        # The scores go first, so that every cell that the record names has them.
        storage.write_text(folder / f"{self.name}.csv", self.scores.to_csv(index=False))
        record = {"varied": self.varied, "planned": self.planned, "cells": self.cells}
        storage.write_record(folder / f"{self.name}.json", record)

    @classmethod
    def read(cls, folder: Path, name: str) -> "Results":
        record, scores = storage.read_record(folder / f"{name}.json"), folder / f"{name}.csv"
        return cls(name, record["varied"], record["planned"], record["cells"], pd.read_csv(scores))


class Sweep:
    """Every cell's data, model, layer and dimension are checked before any work begins."""

    def __init__(self, studies: Sequence[Study], compute: Compute) -> None:
        self.studies, self._compute = studies, compute
        self._corpus, self._pretrained = cache(load_corpus), cache(partial(find_model, "model"))
        self._vocabulary = cache(self._make_vocabulary)
        self._lstm, self._transformer = lru_cache(1)(self._train), lru_cache(1)(self._load)
        self._settings = {cell: self._resolve(cell) for study in studies for cell in study.cells}

    def run(self, study: Study, folder: Path) -> Results:
        """The study's record is written anew after each cell."""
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
        """The settings that act on a cell, with nothing left unset and no path among them."""
        settings = cell.model_dump(mode="json", exclude=cell.idle_settings)
        sources = [cell.dataset]
        if cell.optimiser == "cg":
            settings["learning_rate"] = None  # its line search sets the step
        if cell.model == LSTM:
            state_size = lstm.state_size(cell.width)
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
        folder = storage.cache_dir() / "recovery" / storage.key_of(self._settings[cell])
        storage.ensure_writable(folder, "LDLM_CACHE_DIR")
        file = folder / "cell.json"
        record = storage.from_cache(
            file,
            lambda: storage.write_record(file, self._measure(cell)),
            lambda: storage.read_record(file),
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
        return lstm.LSTMDecoder(model, vocabulary, self._compute), facts

    def _make_vocabulary(self, corpora: tuple[str, ...], size: int) -> lstm.Vocabulary:
        return make_vocabulary([self._corpus(name) for name in corpora], size)

    def _load(self, model: str, layer: int | None) -> Decoder:
        return TransformerDecoder(self._pretrained(model), layer, self._compute)
