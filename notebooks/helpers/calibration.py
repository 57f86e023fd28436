"""Damage real text in known ways, to measure what each metric notices, and from which n."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.text import normalise
from ldlm_core.errors import InputError, require_count
from ldlm_core.evaluation.metrics import mauve_score
from ldlm_core.evaluation.models import load_oracle_and_judge
from ldlm_core.evaluation.scorer import BY_JUDGE, METRICS, Scorer, Task
from ldlm_core.evaluation.scores import MIN_MAUVE_N, MODEL, score_table
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.device import Compute
from ldlm_core.models.progress import Progress
from ldlm_core.study.provenance import provenance

# (sentences, training sentences, a random generator) → as many damaged sentences
Damage = Callable[[list[str], list[str], np.random.Generator], list[str]]

DOSES = (0.25, 0.5, 1.0)  # the fraction of the sentences that are damaged
SIZES = (10, 20, 30, 50, 75, 100, 150, 200)  # the sample sizes at which MAUVE is tried
# The kinds of damage that take both MAUVEs below 0.5 at n = 500. A smaller n must see them too.
VISIBLE_DAMAGE = ("words shuffled", "words swapped", "half a sentence", "20 sentences")
REQUIRED_AUC = 0.95
_MARK, _LAST_STOP = re.compile(r" ?([^\w\s]) ?"), re.compile(r"[.!?]+$")


def _each(change: Callable[[list[str], np.random.Generator], list[str]]) -> Damage:
    """Make a damage that changes each sentence's words, and keeps its last stop in place."""

    def one(text: str, random: np.random.Generator) -> str:
        body = _LAST_STOP.sub("", text)
        return " ".join(change(body.split(), random)) + text[len(body) :]

    return lambda texts, _, random: [one(text, random) for text in texts]


def _repeat_a_phrase(words: list[str], random: np.random.Generator) -> list[str]:
    end = int(random.integers(min(3, len(words)), len(words) + 1))
    return words[:end] + words[max(0, end - 3) :]


def _swap_words(texts: list[str], _: list[str], random: np.random.Generator) -> list[str]:
    """Move a quarter of all words between sentences, which keeps the vocabulary and lengths."""
    bodies = [_LAST_STOP.sub("", text) for text in texts]
    words = np.array([word for body in bodies for word in body.split()], dtype=object)
    places = random.permutation(len(words))[: len(words) // 4]
    words[places] = words[np.roll(places, 1)]
    parts = np.split(words, np.cumsum([len(body.split()) for body in bodies])[:-1])
    return [
        " ".join(own) + text[len(body) :]
        for own, text, body in zip(parts, texts, bodies, strict=True)
    ]


HARMLESS: dict[str, Damage] = {
    "marks spaced": lambda texts, *_: [_MARK.sub(r" \1 ", text) for text in texts],
    "spaces moved": lambda texts, *_: [_MARK.sub(r" \1", text) for text in texts],
    "last stop dropped": lambda texts, *_: [_LAST_STOP.sub("", text) for text in texts],
}
HARMFUL: dict[str, Damage] = {
    "words shuffled": _each(lambda words, random: random.permutation(words).tolist()),
    "phrase repeated": _each(_repeat_a_phrase),
    "half a sentence": _each(lambda words, _: words[: (len(words) + 1) // 2]),
    "words swapped": _swap_words,
    "training text": lambda texts, train, random: random.choice(train, len(texts), False).tolist(),
    "20 sentences": lambda texts, *_: [texts[row % 20] for row in range(len(texts))],
}


def calibrate(
    corpus: Corpus, oracle: str, judges: Sequence[str], n: int, halvings: int, compute: Compute
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Score text under each damage and dose, and return the scores and their provenance.

    The validation text is halved at random: n sentences are scored against n others. Every halving
    is scored undamaged, which gives each metric's noise, and the first is scored under each damage.
    """
    require_count("n", n, least=MIN_MAUVE_N)
    require_count("halvings", halvings, least=2)
    real, train = corpus.validation["text"].unique().tolist(), corpus.train["text"].tolist()
    if 2 * n > len(real) or n > len(train):
        raise InputError(f"n={n} is more than half of {corpus.name}'s validation text. Lower it.")
    cases, made_by = list(_cases(real, train, n, halvings)), provenance(compute)
    tables = []
    for number, name in enumerate(judges):  # the other metrics are taken beside the first judge
        models = load_oracle_and_judge(None if number else oracle, name, compute)
        metrics = BY_JUDGE if number else METRICS
        tasks = [
            Task(metrics, MODEL, subset, texts, other, "validation", tag)
            for tag, subset, texts, other in cases
        ]
        tables.append(score_table(Scorer(corpus, *models).score(f"Judge {name}", tasks)))
        made_by |= {f"{model.name}_revision": model.revision for model in models if model}
    scores = pd.concat(tables, ignore_index=True)
    tags = scores["label"].str.split(":", expand=True)
    scores = scores[["metric", "oracle", "n", "seed", "value"]].assign(
        damage=tags[0], dose=tags[1].astype(float)
    )
    return scores, {
        "dataset": corpus.name,
        "provenance": {**made_by, "data_fingerprint": corpus.fingerprint},
    }


def _cases(
    real: list[str], train: list[str], n: int, halvings: int
) -> Iterator[tuple[str, Subset, list[str], list[str]]]:
    """Yield each case's "damage:dose" tag, subset, sentences, and real sentences to compare."""
    for seed in range(halvings):
        order = np.random.default_rng(seed).permutation(real).tolist()
        texts, other, subset = order[:n], order[n : 2 * n], Subset((seed,), n)
        yield "none:0", subset, texts, other
        for name, damage in (HARMLESS | HARMFUL).items() if seed == 0 else ():
            damaged = damage(texts, train, np.random.default_rng(0))
            for dose in DOSES:
                cut = round(dose * n)
                yield f"{name}:{dose}", subset, damaged[:cut] + texts[cut:], other


def calibrate_sizes(
    corpus: Corpus, oracle: str, judge: str, trials: int, compute: Compute
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Measure both MAUVEs of undamaged and damaged text at each of `SIZES`.

    Features are computed once, for a pool of validation sentences. Each trial then scores n of
    them, damaged or not, against n undamaged others. It uses one clustering seed, which is the
    noisiest setting that a run can have. Returns the scores and their provenance.
    """
    require_count("trials", trials, least=2)
    real, pool_size = corpus.validation["text"].unique(), 2 * max(SIZES)
    if len(real) < pool_size:
        raise InputError(
            f"{corpus.name} has {len(real)} distinct validation sentences, and this study needs "
            f"{pool_size}. Use a larger corpus."
        )
    pool = np.random.default_rng(0).permutation(real)[:pool_size].tolist()
    versions = {"none": pool} | {
        name: HARMFUL[name](pool, [], np.random.default_rng(0)) for name in VISIBLE_DAMAGE
    }
    made_by, rows = provenance(compute), []
    models = load_oracle_and_judge(oracle, judge, compute)
    scorer = Scorer(corpus, *models)
    extractors = {"mauve": scorer.features, "judge_mauve": scorer.judge_features}
    for (metric, extract), model in zip(extractors.items(), models, strict=True):
        if model is None:
            continue
        made_by[f"{model.name}_revision"] = model.revision
        features = {name: extract(list(map(normalise, own))) for name, own in versions.items()}
        progress = Progress(f"MAUVE by {model.name}", len(SIZES) * trials, unit="trials")
        for n, seed in product(SIZES, range(trials)):
            scored, others = np.random.default_rng([n, seed]).choice(pool_size, (2, n), False)
            for damage in versions:
                value = mauve_score(features[damage][scored], features["none"][others], repeats=1)
                rows.append((metric, model.name, n, seed, value, damage))
            progress.advance()
    return pd.DataFrame(rows, columns=["metric", "oracle", "n", "seed", "value", "damage"]), {
        "dataset": corpus.name,
        "provenance": {**made_by, "data_fingerprint": corpus.fingerprint},
    }


def separation(scores: pd.DataFrame) -> pd.DataFrame:
    """Give the AUC for each n (rows) and each metric and damage (columns) of `calibrate_sizes`.

    The AUC is the fraction of pairs of trials in which damaged text scores below undamaged text.
    A tie counts as a half, so 0.5 is chance.
    """
    is_clean, keys = scores["damage"] == "none", ["metric", "n"]
    pairs = scores[~is_clean].merge(scores[is_clean], on=keys, suffixes=("", "_clean"))
    pairs["auc"] = (1 + np.sign(pairs["value_clean"] - pairs["value"])) / 2
    return pairs.pivot_table("auc", "n", ["metric", "damage"])


def smallest_reliable_n(scores: pd.DataFrame) -> int | None:
    """Find the smallest n from which every AUC reaches `REQUIRED_AUC`, or None if there is none."""
    passes = (separation(scores) >= REQUIRED_AUC).all(axis=1)
    reliable = passes[::-1].cummin()
    return int(reliable.index[reliable].min()) if reliable.any() else None
