"""Find the runs and records to explore, and compare sentences with their training text."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from sklearn.pipeline import make_pipeline

from ldlm_core import Corpus, Run, load_run, storage
from ldlm_core.errors import DamagedError, InputError, first_line
from ldlm_core.evaluation.metrics import ngrams, words
from ldlm_core.models.files import read_record
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.corpora import find_training_corpus
from ldlm_core.study.experiment.results import read_samples

Folder = str | PathLike[str]
_SEARCH_BATCH = 128  # sentences whose cosines with the whole training text are in memory at once


@dataclass(frozen=True, eq=False)
class Source:
    """A source is a run, which can generate, or a collected record, which has samples only.

    Its files are read on first use, so that a damaged folder doesn't affect the others.
    """

    name: str
    folder: Path
    open_run: Callable[[], Run] | None = None  # None for a collected record

    @property
    def has_samples(self) -> bool:
        """Return whether scoring has finished, which is when samples are stored."""
        return records.is_scored(self.folder)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Return every column of samples.jsonl, and each sample's length in `words`."""
        try:
            samples = read_samples(str(self.folder))
            if "row" in samples and self.corpus:  # a paired run stores only its sources' rows
                samples["source"] = samples.pop("row").map(self.corpus.test["source"])
            return samples.assign(
                variant=samples["variant"].astype(str),
                words=[len(text.split()) for text in samples["text"]],
                perplexity=samples["perplexity"].astype(float),
            )
        except DamagedError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self.folder / records.SAMPLES} can't be read as samples ({first_line(error)}). "
                "Restore it, or choose another run."
            ) from None

    @property
    def summary(self) -> str:
        """Describe the data set and the models in one line."""
        config = self._result["config"]
        dataset = config["dataset"] + (" (synthetic)" if self._result["synthetic_data"] else "")
        return (
            f"{dataset} · {config['encoder']} · {config['dim']}×{config['layers']} · "
            f"{config['steps']:,} steps · oracle {config['oracle']}"
        )

    @cached_property
    def corpus(self) -> Corpus | None:
        """Return the training corpus, or None if it is not on this machine or has changed."""
        if self.open_run:
            return self.open_run().corpus()
        fingerprint = self._result["provenance"]["data_fingerprint"]
        return find_training_corpus(self._result["config"], fingerprint)

    @cached_property
    def _result(self) -> dict[str, Any]:
        return read_record(self.folder / records.RESULT)


def find_sources(
    run: Run | Folder | None = None,
    results: Folder | None = None,
    device: str = "auto",
    trust_code: bool = False,
) -> list[Source]:
    """List the given run, then the runs folder (newest first), then the collected records."""
    open_run = partial(load_run, device=device, trust_code=trust_code)
    runs = [Source(_run_name(path), path, partial(open_run, path)) for path in _run_folders()]
    if run is not None:
        given = run if isinstance(run, Run) else open_run(run)
        folder = given.scoring_path if records.is_scored(given.scoring_path) else given.path
        others = [source for source in runs if source.folder.resolve() != folder.resolve()]
        runs = [Source(_run_name(folder), folder, lambda: given), *others]
    return [*runs, *(Source(folder.name, folder) for folder in _record_folders(results))]


def _run_folders() -> list[Path]:
    """List each trained run's scoring folders, or the run folder itself if it has none."""
    folders: list[Path] = []
    for weights in storage.runs_dir().glob(f"*/{records.WEIGHTS}"):
        scorings = [result.parent for result in weights.parent.glob(f"*/{records.RESULT}")]
        folders += scorings or [weights.parent]
    return sorted(folders, key=lambda folder: (-folder.stat().st_mtime, folder))


def _run_name(folder: Path) -> str:
    return f"{folder.parent.name}/{folder.name}" if records.is_scored(folder) else folder.name


def _record_folders(results: Folder | None) -> list[Path]:
    book_results = (storage.find_checkout() or Path.cwd()) / "book" / "results"
    folder = book_results if results is None else Path(results).expanduser().absolute()
    found = sorted(result.parent for result in folder.glob(f"runs/*/{records.RESULT}"))
    if results is not None and not found:
        raise InputError(
            f"results={str(results)!r} holds no runs/<name>/{records.RESULT}. Name a folder that "
            "`ldlm collect` has written, or leave it out."
        )
    return found


class TrainingIndex:
    """Index a training text, to find a sentence's memorised 4-grams and its nearest neighbour.

    Sentences are tokenised as they are for the memorisation metric.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = list(dict.fromkeys(texts))
        sentences = words(self._texts)
        self._four_grams = set(ngrams(sentences, 4))
        # A fitted vocabulary would drop a sentence's unseen words, and so inflate its cosine.
        counts = HashingVectorizer(
            analyzer=_unigrams_and_bigrams, n_features=2**22, alternate_sign=False, norm=None
        )
        self._tfidf = make_pipeline(counts, TfidfTransformer())
        self._vectors = self._tfidf.fit_transform(sentences).T.tocsr()  # [terms, sentences]

    def compare(self, texts: Iterable[str]) -> pd.DataFrame:
        """Return a table of what each distinct text shares with the training text, indexed by text.

        `memorised_spans` locates its memorised 4-grams, and `memorisation` is their fraction.
        `nearest` is the training sentence with the highest TF-IDF cosine, which is `similarity`.
        Both are missing for a text that shares no word with the training text.
        """
        texts = list(dict.fromkeys(texts))
        sentences = words(texts)
        rows = list(map(self._memorised, texts, sentences))
        for start in range(0, len(texts), _SEARCH_BATCH):
            vectors = self._tfidf.transform(sentences[start : start + _SEARCH_BATCH])
            for row, cosines in enumerate((vectors @ self._vectors).toarray(), start):
                if cosines[best := cosines.argmax()]:
                    rows[row].update(nearest=self._texts[best], similarity=round(cosines[best], 3))
        columns = ["memorised_spans", "memorisation", "nearest", "similarity"]
        return pd.DataFrame(rows, index=texts, columns=columns)

    def _memorised(self, text: str, tokens: Sequence[str]) -> dict[str, Any]:
        starts, ends = [], [0]
        for token in tokens:
            starts.append(text.index(token, ends[-1]))
            ends.append(starts[-1] + len(token))
        four_grams = ngrams([tokens], 4)
        known = [i for i, four_gram in enumerate(four_grams) if four_gram in self._four_grams]
        return {
            "memorised_spans": [(starts[i], ends[i + 4]) for i in known],
            "memorisation": len(known) / len(four_grams) if four_grams else None,
        }


def _unigrams_and_bigrams(tokens: Sequence[str]) -> list[str]:
    lower = [token.casefold() for token in tokens]
    return [*lower, *map(" ".join, pairwise(lower))]
