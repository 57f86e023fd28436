"""A corpus's record, for a book that is built without the data. It holds no text."""

from collections import Counter
from typing import Any

import numpy as np

from ldlm_core.data import Corpus
from ldlm_core.evaluation.metrics import diversity, four_grams, fraction_known, words
from ldlm_core.evaluation.subsets import Subset

SAMPLE_SIZES = (25, 50, 100, 250, 500, 1000, 2000)
DRAWS = 5


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    lengths = [len(sentence) for sentence in words(corpus.train["text"])]
    return {
        "synthetic": corpus.synthetic,
        "data_fingerprint": corpus.fingerprint,
        "splits": {
            name: {
                "sentences": len(split),
                "distinct": int(split["text"].nunique()),
                "labels": dict(sorted(Counter(split["label"].dropna()).items())),
            }
            for name, split in corpus.splits.items()
        },
        "sentences_by_length": np.bincount(lengths).tolist(),
        "test_text": _against_sample_size(corpus),
    }


def _against_sample_size(corpus: Corpus) -> list[dict[str, float]]:
    known, rows = four_grams(corpus.train["text"]), []
    for n in (size for size in SAMPLE_SIZES if size <= len(corpus.test)):
        draws = [Subset((seed,), n).real(corpus, "test") for seed in range(DRAWS)]
        scores = {
            "diversity": [diversity(texts) for texts in draws],
            "memorisation": [fraction_known(texts, known) for texts in draws],
        }
        means = {name: float(np.mean(values)) for name, values in scores.items()}
        sds = {f"{name}_sd": float(np.std(values, ddof=1)) for name, values in scores.items()}
        rows.append({"n": n, **means, **sds})
    return rows
