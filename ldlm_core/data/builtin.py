"""E2E and SST: read from the data folder, downloaded on first use, and verified every time."""

import itertools
import re
import string
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from ldlm_core.data.corpus import Corpus, as_split
from ldlm_core.data.text import collapse_spaces, join_punctuation
from ldlm_core.errors import InputError, first_line
from ldlm_core.runtime import storage
from ldlm_core.runtime.progress import log

E2E_URL = (
    "https://raw.githubusercontent.com/tuetschek/e2e-dataset/"
    "ab0d967dd5729ce455ef14ba9ffafc456a335264"
)
SST_URL = (
    "https://huggingface.co/datasets/stanfordnlp/sst/resolve/"
    "8a7d55ee01d70b8ae53e0b3c66a83b2a6198c2a7/default"
)
E2E_FILES = {
    "train": "trainset.csv",
    "validation": "devset.csv",
    "test": "testset_w_refs.csv",
}
E2E_SHA256 = {
    "train": "f27d48df45815288ab15619d47a79028c300fbb7f42e373668aba0b98c1d57c6",
    "validation": "fc26b78cdb849c80545f513b223d1e051138b43882eeb79e3eb153e689c864f9",
    "test": "edc8db685e39bb9824d5bd70c18b1c9b0412d14b527aa960e2d1c8251ee15ccd",
}
# Rows and positive rows. Parquet's bytes depend on its writer, so a hash would refuse good copies.
SST_COUNTS = {"train": (8544, 4507), "validation": (1101, 563), "test": (2210, 1111)}


class UnavailableError(InputError):
    """The data is neither on disk nor downloadable. Damage on disk is another matter."""


@dataclass(frozen=True)
class _Source:
    path: Path
    url: str
    split: str
    read: Callable[[Path, str], pd.DataFrame]  # raises ValueError or OSError on damage


def is_on_disk(dataset: str) -> bool:
    """False only for a published corpus that would have to be downloaded."""
    files = {"e2e": E2E_FILES.values(), "sst": [f"{split}.parquet" for split in SST_COUNTS]}
    return all((storage.data_dir() / dataset / file).exists() for file in files.get(dataset, ()))


def load_e2e() -> Corpus:
    folder = storage.data_dir() / "e2e"
    sources = [
        _Source(folder / file, f"{E2E_URL}/{file}", split, _read_e2e)
        for split, file in E2E_FILES.items()
    ]
    corpus = _load("e2e", sources)
    return replace(
        corpus, held_out=corpus.train[_held_out_rows(sources[0].path)].reset_index(drop=True)
    )


def _held_out_rows(path: Path) -> "pd.Series[bool]":
    """A tenth of E2E's meaning representations, whole: the sentences of one are much alike."""
    meanings = pd.read_csv(path, usecols=["mr"])["mr"]
    return meanings.map(lambda meaning: zlib.crc32(meaning.encode()) % 10 == 0)


def load_sst() -> Corpus:
    folder = storage.data_dir() / "sst"
    sources = [
        _Source(folder / f"{split}.parquet", f"{SST_URL}/{split}/0000.parquet", split, _read_sst)
        for split in SST_COUNTS
    ]
    return _load("sst", sources)


def _read_e2e(path: Path, split: str) -> pd.DataFrame:
    if storage.file_digest(path) != E2E_SHA256[split]:
        raise ValueError("its SHA-256 is not the published file's")
    return as_split(map(collapse_spaces, pd.read_csv(path, keep_default_na=False)["ref"]))


def _read_sst(path: Path, split: str) -> pd.DataFrame:
    table = pd.read_parquet(path, columns=["sentence", "label"])
    positive = table["label"] >= 0.5
    counts = (len(table), int(positive.sum()))
    if counts != SST_COUNTS[split]:
        raise ValueError(f"its rows and positive rows number {counts}, not {SST_COUNTS[split]}")
    labels = positive.map({True: "positive", False: "negative"})
    return as_split(map(join_punctuation, table["sentence"]), labels)


def _load(name: str, sources: list[_Source]) -> Corpus:
    splits = {}
    for source in sources:
        if not source.path.exists():
            _download(source)
        try:
            splits[source.split] = source.read(source.path, source.split)
        except (ValueError, OSError) as error:
            raise InputError(
                f"{source.path} is damaged ({first_line(error)}). Delete it to download it again."
            ) from None
    return Corpus(name, splits["train"], splits["validation"], splits["test"])


def _download(source: _Source) -> None:
    log.info("Downloading %s", source.url)
    try:
        with storage.locked(source.path.parent), storage.atomic(source.path) as draft:
            pooch.HTTPDownloader(timeout=20)(source.url, str(draft), None)
            source.read(draft, source.split)
    except (ValueError, OSError) as error:
        problem = (
            "can't be downloaded" if isinstance(error, OSError | InputError) else "arrived damaged"
        )
        raise UnavailableError(
            f"{source.url} {problem} ({first_line(error)}). Try again with a network and a "
            f"writable LDLM_DATA_DIR, or put the file at {source.path}."
        ) from None


# A synthetic corpus of film remarks, from a grammar small enough to check a sample exactly.
#
# Every sentence has two words of sentiment that must agree, so a model can't pass by getting
# each position right on its own.


_TEMPLATES = (
    "The {part} was {degree} {adjective} and {adjective}.",
    "{viewer} {verb} this {adjective} {work}.",
    "{viewer} {verb} the {work} because the {part} was {adjective}.",
    "This {work} is {degree} {adjective}, and its {part} is {adjective}.",
)
_NEUTRAL_WORDS = {
    "viewer": ("I", "We", "Critics", "Everyone"),
    "work": ("film", "comedy", "drama", "thriller", "sequel"),
    "part": ("story", "music", "acting", "ending", "script", "dialogue"),
    "degree": ("very", "quite", "truly", "rather"),
}
_SENTIMENT_WORDS = {
    "negative": {
        "verb": ("hated", "disliked", "mocked"),
        "adjective": ("dull", "clumsy", "tedious", "shallow", "bland", "messy"),
    },
    "positive": {
        "verb": ("loved", "enjoyed", "praised"),
        "adjective": ("clever", "charming", "moving", "witty", "fresh", "lovely"),
    },
}
_SENTENCES_PER_TEMPLATE_AND_LABEL = {"train": 200, "validation": 75, "test": 75}


def demo_corpus() -> Corpus:
    """Balanced over templates and labels, with no sentence twice."""
    random = np.random.RandomState(0)  # the one generator whose stream NumPy promises to keep
    rows: dict[str, list[tuple[str, str]]] = {
        split: [] for split in _SENTENCES_PER_TEMPLATE_AND_LABEL
    }
    for label, template in itertools.product(_SENTIMENT_WORDS, _TEMPLATES):
        sentences = iter(random.permutation(_expand(template, label)).tolist())
        for split, size in _SENTENCES_PER_TEMPLATE_AND_LABEL.items():
            rows[split] += [(text, label) for text in itertools.islice(sentences, size)]
    splits = {}
    for split, pairs in rows.items():
        random.shuffle(pairs)
        splits[split] = as_split((text for text, _ in pairs), (label for _, label in pairs))
    return Corpus("demo", splits["train"], splits["validation"], splits["test"], synthetic=True)


def demo_label(text: str) -> str | None:
    """The label that the grammar gives a sentence, or None if it can't produce it."""
    for label, template in itertools.product(_SENTIMENT_WORDS, _TEMPLATES):
        options = ("|".join(map(re.escape, slot)) for slot in _slots(template, label))
        if re.fullmatch("".join(f"(?:{option})" for option in options), text):
            return label
    return None


def _slots(template: str, label: str) -> list[tuple[str, ...]]:
    """The choices at each place in a template; fixed text is a place with one choice."""
    words = {**_NEUTRAL_WORDS, **_SENTIMENT_WORDS[label]}
    slots: list[tuple[str, ...]] = []
    for fixed, name, _, _ in string.Formatter().parse(template):
        slots += [(fixed,), words[name]] if name else [(fixed,)]
    return slots


def _expand(template: str, label: str) -> list[str]:
    return ["".join(choice) for choice in itertools.product(*_slots(template, label))]
