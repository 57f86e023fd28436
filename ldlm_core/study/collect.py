"""Copy the records of finished runs into a results folder that is meant to be shared.

Weights stay behind, and samples that copy a user's own training sentences are withheld.
"""

import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ldlm_core import storage
from ldlm_core.data.corpus import BUILT_IN, Corpus
from ldlm_core.errors import DamagedError, InputError
from ldlm_core.evaluation.scores import read_scores
from ldlm_core.models.files import read_record, write_record, write_text, writing
from ldlm_core.models.progress import log
from ldlm_core.study.config import stored_settings
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.corpora import find_training_corpus

TRAJECTORIES = "trajectories.jsonl"
HISTORY_ROWS = 100  # log entries that a record keeps, besides those with a validation score

# What counts as a copy: see `find_copies`. All are measured in letters.
NGRAM_LENGTH = 5
MIN_SHARED_NGRAMS = 12  # about four words; fewer are often shared by chance
PASSAGE_LENGTH = 32  # about seven words
_PAIRS_AT_ONCE = 10**7  # of a sample and a sentence, which bounds the memory used

Row = dict[str, Any]


def collect(
    sources: Iterable[Path], into: Path, name: str | None = None, dataset: str | None = None
) -> list[Path]:
    """Collect each finished scoring at or under `sources`, and return the records' folders.

    A record goes to `<into>/runs/<name>/`. One of another run that already has that name moves to
    `<into>/replaced/`. `dataset` says where a user's corpus is, if it has moved since training.
    """
    scorings = sorted({file.parent for folder in sources for file in folder.rglob(records.RESULT)})
    if not scorings:
        raise InputError(f"No {records.RESULT} was found there. Name folders of finished runs.")
    if name and (name.startswith(".") or Path(name).name != name):
        raise InputError(f"{name!r} can't name a record's folder. Use letters and digits.")
    if name and len(scorings) > 1:
        listing = ", ".join(map(str, scorings))
        raise InputError(f"One name can't serve several scorings. Choose one of: {listing}")
    collected, problems = [], []
    for scoring in scorings:
        record = into / "runs" / (name or f"{scoring.parent.name}-{scoring.name}")
        try:
            _collect_one(scoring, record, dataset)
            collected.append(record)
        except InputError as error:  # a damaged scoring doesn't hold up the others
            problems.append(str(error))
    if problems:
        raise InputError(
            " ".join([*problems, "That record was not collected, and any copy of it is kept."])
        )
    return collected


def collect_trajectories(
    trajectories: Iterable[Row], scoring: Path, record: Path, dataset: str | None = None
) -> None:
    """Add sampling trajectories to the record of the run that generated them.

    Each has the sentence decoded at every step under `texts`. One that passes through a copy of a
    user's training sentence is left out whole.
    """
    if records.stored_result(record)["run"] != records.stored_result(scoring)["run"]:
        raise InputError(f"{record} is the record of another run. Run its grid again first.")
    sentences = _private_sentences(scoring, dataset)
    storage.write_lines(record / TRAJECTORIES, _without_copies(trajectories, sentences))


def shareable(samples: Sequence[str], corpus: Corpus) -> list[str]:
    """Leave out the samples that copy a user's own corpus, before a notebook records them."""
    copies = _is_withheld(samples, [] if corpus.name in BUILT_IN else corpus.sentences())
    return [text for text, is_copy in zip(samples, copies, strict=True) if not is_copy]


def find_copies(samples: Sequence[str], sentences: Iterable[str]) -> list[bool]:
    """Say for each sample whether it copies one of the sentences, exactly or nearly.

    Case, accents, spacing and punctuation are ignored. A sample is a copy if it equals a sentence,
    shares a long passage with one, or if the two share half of the shorter one's letter n-grams.
    """
    # Importing it takes a second, which records of built-in corpora need not pay.
    from sklearn.feature_extraction.text import HashingVectorizer

    texts, training = [_letters(text) for text in samples], set(map(_letters, sentences)) - {""}
    if not texts:
        return []
    passages = {passage for text in texts for passage in _passages(text)}
    copied = {p for sentence in training for p in _passages(sentence) if p in passages}
    is_copy = np.array([t in training or not copied.isdisjoint(_passages(t)) for t in texts])

    ngrams = HashingVectorizer(
        analyzer="char", ngram_range=(NGRAM_LENGTH, NGRAM_LENGTH), binary=True, norm=None
    ).transform
    in_samples, remaining = ngrams(texts), iter(training)  # [samples, n-grams], sparse
    while batch := list(itertools.islice(remaining, _PAIRS_AT_ONCE // len(texts) + 1)):
        in_batch = ngrams(batch)
        shared = (in_samples @ in_batch.T).tocoo()  # [samples, batch]
        sizes = in_samples.getnnz(axis=1)[shared.row], in_batch.getnnz(axis=1)[shared.col]
        # A very short sentence turns up inside others by chance, so more is asked of it, up to
        # half of the longer text.
        needed = np.clip(MIN_SHARED_NGRAMS, np.minimum(*sizes) / 2, np.maximum(*sizes) / 2)
        is_copy[shared.row[shared.data >= needed]] = True
    return is_copy.tolist()


def _letters(text: str) -> str:
    """Keep only letters, digits and symbols. A Chinese or Japanese character counts as three."""
    return "".join(
        character * (3 if unicodedata.east_asian_width(character) == "W" else 1)
        for character in unicodedata.normalize("NFKD", text).casefold()
        if unicodedata.category(character)[0] in "LNS"
    )


def _passages(letters: str) -> Iterator[str]:
    return (letters[i : i + PASSAGE_LENGTH] for i in range(len(letters) - PASSAGE_LENGTH + 1))


def _private_sentences(scoring: Path, dataset: str | None) -> list[str] | None:
    """Read the sentences of a run's own corpus, and of any that it saw through `init_from`.

    Built-in corpora are public, and add none. Returns None if a corpus is missing or has changed.
    """
    result, sentences = records.stored_result(scoring), []
    settings, run = stored_settings(result["config"]), scoring.parent
    if settings["dataset"] in BUILT_IN and settings["init_from"] == "none":
        return []
    while (run / records.CONFIG).is_file():  # unlike result.json, it holds the paths
        training = read_record(run / records.CONFIG)
        settings = stored_settings(training["config"])
        if settings["dataset"] not in BUILT_IN:
            # An early config.json has no fingerprint.
            fingerprint = (result["provenance"] | training)["data_fingerprint"]
            paths = filter(None, [settings["dataset"], dataset])
            found = (find_training_corpus(settings | {"dataset": p}, fingerprint) for p in paths)
            if (corpus := next(filter(None, found), None)) is None:
                return None
            sentences += corpus.sentences()
        if settings["init_from"] == "none":
            return sentences
        run = Path(settings["init_from"])
    return None


def _is_withheld(texts: Sequence[str], sentences: Sequence[str] | None) -> list[bool]:
    """Text that can't be checked against its training sentences is all withheld."""
    return find_copies(texts, sentences) if sentences else [sentences is None] * len(texts)


def _without_copies(trajectories: Iterable[Row], sentences: Sequence[str] | None) -> list[Row]:
    rows = list(trajectories)
    texts = [text for row in rows for text in row["texts"]]
    copies = set(itertools.compress(texts, _is_withheld(texts, sentences)))
    return [row for row in rows if copies.isdisjoint(row["texts"])]


def _collect_one(scoring: Path, record: Path, dataset: str | None) -> None:
    """Read and check everything, and write a draft, before the record is touched."""
    result, samples = records.stored_result(scoring), records.stored_samples(scoring)
    history = records.stored_history(scoring.parent, result["config"].get("steps"))
    records.stored_scores(scoring)
    _require_replaceable(record)
    earlier = _earlier_copy(record, result)
    lines = {records.HISTORY: _thinned(history), records.SAMPLES: samples}
    if earlier.get("withheld", {}).get("every_split") and _has_samples(record):
        result = earlier  # its samples were checked, and the corpus may have gone since
        del lines[records.SAMPLES]
    elif (sentences := _private_sentences(scoring, dataset)) != []:
        lines[records.SAMPLES], result["withheld"] = _withhold(samples, sentences, record.name)
        if earlier and (record / TRAJECTORIES).is_file():
            trajectories = storage.read_lines(record / TRAJECTORIES)
            lines[TRAJECTORIES] = _without_copies(trajectories, sentences)
    rescorings = [f for f in _rescorings(scoring) if not (earlier and (record / f.name).exists())]

    with writing(record):
        record.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=record.parent) as hidden:
            draft = Path(hidden) / record.name
            for name, rows in lines.items():
                storage.write_lines(draft / name, rows)
            for file in (scoring / records.SCORES, *rescorings):
                write_text(draft / file.name, file.read_text(encoding="utf-8"))
            write_record(draft / records.RESULT, result)
            if earlier:  # file by file, so that its rescorings and trajectories stay with it
                for file in sorted(draft.iterdir(), key=lambda file: file.name == records.RESULT):
                    file.replace(record / file.name)
            else:
                _move_aside(record)
                draft.rename(record)


def _require_replaceable(record: Path) -> None:
    """Refuse a name that holds anything but a record, such as a run folder or the user's files."""
    entries = list(record.glob("*"))
    is_run = any((own / records.CONFIG).exists() for own in (record, record.parent))
    is_record = any(own.name in (records.RESULT, records.SAMPLES) for own in entries)
    if record.is_file() or is_run or (entries and not is_record):
        raise InputError(
            f"{record} exists, and is no collected record. Choose another folder or name."
        )


def _earlier_copy(record: Path, result: Mapping[str, Any]) -> Row:
    """Read the record's result if it is a copy of this one, and otherwise return an empty dict."""
    with suppress(DamagedError):  # a later release's record is refused, not replaced
        earlier = records.stored_result(record)
        if {name: value for name, value in earlier.items() if name != "withheld"} == result:
            return earlier
    return {}


def _has_samples(record: Path) -> bool:
    with suppress(DamagedError):
        return bool(records.stored_samples(record))
    return False


def _withhold(samples: list[Row], sentences: list[str] | None, name: str) -> tuple[list[Row], Row]:
    """Blank the samples that must not be shared. Returns all the rows, and a note of the count."""
    flags = _is_withheld([row["text"] for row in samples], sentences)
    if sentences is None:
        log.warning(
            "%s: every sample is withheld, since the corpus (or an init_from run) is missing or "
            "has changed, and copies can't be found. Collect again with --dataset PATH.",
            name,
        )
    elif count := sum(flags):
        log.warning("%s: withheld %d samples that copy the corpus.", name, count)
    blank = {"text": None, "perplexity": None}  # a perplexity would confirm a guess at the text
    rows = [row | blank if flag else row for row, flag in zip(samples, flags, strict=True)]
    is_checked = sentences is not None  # version 0.1 checked against the training targets alone
    return rows, {"samples": sum(flags), "checked": is_checked, "every_split": is_checked}


def _thinned(history: Sequence[Row]) -> list[Row]:
    stride, rare = -(-len(history) // HISTORY_ROWS), {"validation_loss", "latent_spread"}
    return [row for i, row in enumerate(history) if i % stride == 0 or rare & row.keys()]


def _rescorings(scoring: Path) -> Iterator[Path]:
    """Find each rescoring's table and its JSON record. Other files may hold text, and stay."""
    for table in scoring.glob("*.csv"):
        if table.name != records.SCORES and table.with_suffix(".json").is_file():
            with suppress(DamagedError):
                read_scores(table)
                yield from (table, table.with_suffix(".json"))


def _move_aside(record: Path) -> None:
    """Keep another run's record whole, with its rescorings, where no reader will mix it in."""
    if record.exists():
        replaced = record.parents[1] / "replaced"
        replaced.mkdir(exist_ok=True)
        numbered = (replaced / f"{record.name}-{number}" for number in itertools.count(1))
        moved = record.rename(next(folder for folder in numbered if not folder.exists()))
        log.warning("%s held another run's record, which is now in %s.", record, moved)
