"""Scores for a file of samples, or for stored records, whose weights may be gone."""

import glob
import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from ldlm_core.config import Settings, listed
from ldlm_core.data.corpus import HELD_OUT, Corpus
from ldlm_core.data.readers import read_texts
from ldlm_core.errors import InputError
from ldlm_core.evaluation.any_samples import (
    DEFAULT_JUDGE,
    FEWEST_TEXTS,
    load_readers,
    require_split,
    scorable,
)
from ldlm_core.evaluation.draws import Sizes
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import LEVEL, MODEL, score_table, write_scores
from ldlm_core.experiment import records
from ldlm_core.experiment.records import CORPUS_SETTINGS, load_training_corpus, stored_samples
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import Compute
from ldlm_core.runtime.progress import log
from ldlm_core.runtime.provenance import provenance


class Rescoring(Settings):
    """The parameters of the notebook `score_samples`."""

    samples: str
    dataset: str | None = None
    text_column: str = Field("auto", coerce_numbers_to_str=True)
    split: str = "test"
    oracle: str = "gpt2"
    judge: str = DEFAULT_JUDGE
    variants: list[str] | str | None = None
    n: int | None = Field(None, ge=FEWEST_TEXTS)
    draws: int = Field(1, ge=1)
    seed: int = Field(0, ge=0)
    name: str | None = Field(None, pattern=r"^\w[\w-]*$")
    device: str = "auto"


def rescore(asked: Rescoring) -> dict[str, pd.DataFrame]:
    """Each source's scores, by its name. With a `name`, they are also stored beside the source."""
    sources, compute = _sources(asked), Compute.choose(asked.device)
    readers, scorers, found = load_readers(asked.oracle, asked.judge, compute), {}, {}
    for source, corpus in sources.items():
        log.info("Scoring %s", source.name)
        if corpus.fingerprint not in scorers:  # the real text is read once
            scorers[corpus.fingerprint] = Scorer(corpus, *readers)
        samples, made_by = _draws(_read_samples(source, asked), asked), provenance(compute)
        n = int(samples.groupby(["variant", "seed"]).size().min())
        sizes = Sizes(n, asked.seed, asked.draws)
        scores = score_table(
            evaluate(samples, scorers[corpus.fingerprint], sizes, split=asked.split)
        )
        found[source.name] = scores
        if asked.name:
            made_by |= {
                f"{k}_revision": r.revision
                for k, r in zip(("oracle", "judge"), readers, strict=True)
                if r
            }
            record = {
                "dataset": corpus.name,
                "provenance": {**made_by, "data_fingerprint": corpus.fingerprint},
            }
            _store(source, asked, scores, record)
    return found


def _sources(asked: Rescoring) -> dict[Path, Corpus]:
    """Each file or record that the pattern names, with its corpus."""
    given = Path(asked.samples).expanduser()
    paths = [given] if given.exists() else sorted(map(Path, glob.glob(str(given))))  # noqa: PTH207
    if not paths:
        raise InputError(f"samples={asked.samples!r} names no file or folder in {Path.cwd()}.")
    if asked.name and f"{asked.name}.csv".lower() in (
        records.SCORES,
        "result.csv",
        "config.csv",
        "latest.csv",
    ):
        raise InputError(f"name={asked.name!r} would overwrite a run's own record. Choose another.")
    read, sources = cache(lambda settings: load_training_corpus(json.loads(settings))), {}
    for path in (_scoring_in(path) if path.is_dir() else path for path in paths):
        result = storage.read_record(path / records.RESULT) if path.is_dir() else {}
        settings = result.get("config", {"dataset": "sst", "train_limit": 0})
        settings = {k: settings[k] for k in CORPUS_SETTINGS if k in settings}
        corpus = read(json.dumps(settings | ({"dataset": asked.dataset} if asked.dataset else {})))
        if result and corpus.fingerprint != result["provenance"]["data_fingerprint"]:
            raise InputError(
                f"{path} was trained on other text than {corpus.name}. Set dataset to its corpus."
            )
        require_split(corpus, asked.split)
        sources[path] = corpus.without_held_out() if asked.split == HELD_OUT else corpus
    return sources


def _scoring_in(folder: Path) -> Path:
    scoring = folder / (records.latest_scoring(folder) or "")
    if not records.is_scored(scoring):
        raise InputError(
            f"{folder} holds no {records.RESULT}. Name a finished run or record, or a file."
        )
    return scoring


def _read_samples(source: Path, asked: Rescoring) -> pd.DataFrame:
    """Of a record, the sentences that were written without a label."""
    if source.is_file() and source.name != records.SAMPLES:
        texts = read_texts(source, asked.text_column)
        return pd.DataFrame({"text": scorable(texts), "variant": MODEL})
    rows = pd.DataFrame(stored_samples(source) if source.is_dir() else storage.read_lines(source))
    rows = rows[rows["label"].isna() & (rows["variant"] != LEVEL)]
    wanted = listed(asked.variants) or list(rows["variant"].unique())
    if absent := sorted(set(wanted) - set(rows["variant"])):
        raise InputError(
            f"{source} has no variant {absent[0]!r}, but {', '.join(rows['variant'].unique())}."
        )
    return rows[rows["variant"].isin(wanted)][["text", "variant"]]


def _draws(samples: pd.DataFrame, asked: Rescoring) -> pd.DataFrame:
    """Each variant's sentences, cut in their order into `draws` sets of n."""
    fewest = int(samples["variant"].value_counts().min())
    n = asked.n or max(fewest // asked.draws, FEWEST_TEXTS)
    if n * asked.draws > fewest:
        raise InputError(
            f"{asked.draws} draws of n={n} need more than the {fewest} sentences. Lower either."
        )
    draw = samples.groupby("variant").cumcount() // n
    return samples.assign(label=None, seed=asked.seed + draw)[draw < asked.draws]


def _store(source: Path, asked: Rescoring, scores: pd.DataFrame, record: Mapping[str, Any]) -> None:
    stem = (
        source / str(asked.name)
        if source.is_dir()
        else source.with_name(f"{source.stem}-{asked.name}")
    )
    write_scores(stem.with_name(f"{stem.name}.csv"), scores)
    settings = asked.model_dump(include={"split", "draws", "seed"})
    storage.write_record(stem.with_name(f"{stem.name}.json"), {**settings, **record})
