"""Load the built-in corpora: E2E, SST, Yelp and the synthetic `demo`.

The real ones are downloaded to the data folder on first use, and verified whenever they are read.
"""

import itertools
import re
import string
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pooch

from ldlm_core import storage
from ldlm_core.data.corpus import Corpus, as_split
from ldlm_core.errors import InputError, first_line
from ldlm_core.models.files import atomic, file_digest
from ldlm_core.models.progress import log
from ldlm_core.models.text import collapse_spaces, join_punctuation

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
# Counts of all rows and of positive rows. A hash would refuse good copies from another writer.
SST_COUNTS = {"train": (8544, 4507), "validation": (1101, 563), "test": (2210, 1111)}
_GITHUB = "https://raw.githubusercontent.com"
YELP_URLS = {
    "shen": f"{_GITHUB}/shentianxiao/language-style-transfer/"
    "f078a9d342705ea62b04dd3ac5926d3467c2ac63/data/yelp",
    "li": f"{_GITHUB}/lijuncen/Sentiment-and-Style-Transfer/"
    "14a48fa3f49a5d0020083830901037a4640deab4/data/yelp",
    "dualrl": f"{_GITHUB}/luofuli/DualRL/f412d903de683cf00ca471a1e413f916911a811c/references/yelp",
}
# Each name stands for two files: .0 has negative sentences, and .1 positive ones.
YELP_SHA256 = {
    "shen/sentiment.dev": ("405ef6d4bfbc8bb9", "3509f6573411bbda"),
    "shen/sentiment.test": ("b7466e8859e99488", "a66e0ec3f0e1230a"),
    "li/sentiment.dev": ("085ac5d10594f7a4", "b9c49b3b9b761cdd"),
    "li/sentiment.test": ("29f23d6fe163a85f", "e42be2064b93be77"),
    "dualrl/reference0": ("102cd3dbbb082f96", "64bb25a4e18dbcec"),
}

_Reader = Callable[[Path, str], pd.DataFrame]  # raises ValueError or OSError for a damaged file


class UnavailableError(InputError):
    """A built-in corpus is not on disk, and can't be downloaded."""


def is_on_disk(dataset: str) -> bool:
    """Return whether a dataset can be loaded without downloading anything."""
    files = {"e2e": E2E_FILES.values(), "sst": [f"{split}.parquet" for split in SST_COUNTS]}
    files["yelp"] = [f"{name}.{k}" for name in YELP_SHA256 if "sentiment" in name for k in (0, 1)]
    return all((storage.data_dir() / dataset / file).exists() for file in files.get(dataset, ()))


def load_e2e(is_paired: bool = False) -> Corpus:
    """Load the restaurant descriptions of E2E (Novikova et al., 2017), which have no labels.

    If `is_paired`, each has its meaning representation as its source.
    """
    tables = [e2e_table(split) for split in E2E_FILES]
    train, validation, test = (
        as_split(table["text"], sources=table["mr"] if is_paired else None) for table in tables
    )
    # Hold out a tenth of the meaning representations whole, since one's sentences are much alike.
    held_out = train[tables[0]["mr"].map(lambda meaning: zlib.crc32(meaning.encode()) % 10 == 0)]
    paired = "mr" if is_paired else None
    return Corpus(
        "e2e", train, validation, test, False, {}, held_out.reset_index(drop=True), paired
    )


def e2e_table(split: str) -> pd.DataFrame:
    """Read a split of E2E with each sentence's input: its meaning representation, `mr`."""
    file = storage.data_dir() / "e2e" / E2E_FILES[split]
    sentences = _load_split(file, f"{E2E_URL}/{file.name}", split, _read_e2e)["text"]
    return pd.read_csv(file, usecols=["mr"]).assign(text=sentences)


def load_sst() -> Corpus:
    """Load the film review sentences of SST (Socher et al., 2013), as positive or negative."""
    folder = storage.data_dir() / "sst"
    train, validation, test = (
        _load_split(folder / f"{name}.parquet", f"{SST_URL}/{name}/0000.parquet", name, _read_sst)
        for name in SST_COUNTS
    )
    return Corpus("sst", train, validation, test)


def load_yelp() -> Corpus:
    """Load sentences from Yelp reviews, as positive or negative, for sentiment transfer.

    Validation and test text are those of Li et al. (2018). The training text is the development
    and test files of Shen et al. (2017), without the sentences that Li et al. drew from them.
    """
    validation, test = _load_yelp("li/sentiment.dev"), _load_yelp("li/sentiment.test")
    train = pd.concat([_load_yelp("shen/sentiment.dev"), _load_yelp("shen/sentiment.test")])
    train = train[~train["text"].isin([*validation["text"], *test["text"]])].drop_duplicates("text")
    return Corpus("yelp", train.reset_index(drop=True), validation, test)


def yelp_references() -> list[str]:
    """Load a rewrite of each of Yelp's test sentences, in their order, with the other sentiment.

    Mechanical Turk workers wrote them (Li et al., 2018), and Luo et al. (2019) tokenised them.
    """
    return _load_yelp("dualrl/reference0")["text"].tolist()


def _load_yelp(name: str) -> pd.DataFrame:
    def read(path: Path, digit: str) -> pd.DataFrame:
        if not file_digest(path).startswith(YELP_SHA256[name][int(digit)]):
            raise ValueError("its SHA-256 is not the published file's")
        lines = path.read_text(encoding="utf-8").splitlines()
        return as_split(
            map(collapse_spaces, lines), [("negative", "positive")[int(digit)]] * len(lines)
        )

    source, stem = name.split("/")
    folder, url = storage.data_dir() / "yelp" / source, YELP_URLS[source]
    halves = [_load_split(folder / f"{stem}.{k}", f"{url}/{stem}.{k}", k, read) for k in "01"]
    return pd.concat(halves, ignore_index=True)


def _read_e2e(path: Path, split: str) -> pd.DataFrame:
    if file_digest(path) != E2E_SHA256[split]:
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


def _load_split(path: Path, url: str, split: str, read: _Reader) -> pd.DataFrame:
    if not path.exists():
        _download(path, url, split, read)
    try:
        return read(path, split)
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Delete it to download it again."
        ) from None


def _download(path: Path, url: str, split: str, read: _Reader) -> None:
    log.info("Downloading %s", url)
    try:
        with storage.locked(path.parent), atomic(path) as draft:
            pooch.HTTPDownloader(timeout=20)(url, str(draft), None)
            read(draft, split)  # so that a damaged download is never kept
    except (ValueError, OSError) as error:
        failed = isinstance(error, OSError | InputError)
        problem = "can't be downloaded" if failed else "arrived damaged"
        raise UnavailableError(
            f"{url} {problem} ({first_line(error)}). Try again with a network and a writable "
            f"LDLM_DATA_DIR, or put the file at {path}."
        ) from None


# The demo corpus's grammar is small enough to check a sample exactly. Each sentence has two
# sentiment words that must agree, so a model can't pass by predicting each position on its own.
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
    """Generate the synthetic film remarks, balanced over templates and labels, none repeated."""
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
    """Return the demo grammar's label for a sentence, or None if it can't produce it."""
    for label, template in itertools.product(_SENTIMENT_WORDS, _TEMPLATES):
        options = ("|".join(map(re.escape, slot)) for slot in _slots(template, label))
        if re.fullmatch("".join(f"(?:{option})" for option in options), text):
            return label
    return None


def _slots(template: str, label: str) -> list[tuple[str, ...]]:
    """List the choices for each slot of a template. Fixed text is a slot with one choice."""
    words = {**_NEUTRAL_WORDS, **_SENTIMENT_WORDS[label]}
    slots: list[tuple[str, ...]] = []
    for fixed, name, _, _ in string.Formatter().parse(template):
        slots += [(fixed,), words[name]] if name else [(fixed,)]
    return slots


def _expand(template: str, label: str) -> list[str]:
    return ["".join(choice) for choice in itertools.product(*_slots(template, label))]
