"""Score sentences against their own sources, references and labels: edits, and paired runs.

MAUVE compares distributions, so it can't see that an edit lost its sentence. BLEU against the
source can, and label accuracy shows whether the edit did anything: copying wins the first and
fails the second, so its row stands beside the model's.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import pandas as pd

from ldlm_core.data.corpus import Corpus
from ldlm_core.data.facts import slot_error_rate
from ldlm_core.errors import InputError
from ldlm_core.evaluation.models import Classifier
from ldlm_core.evaluation.scores import COPY, MODEL, REFERENCE, SHUFFLED_SOURCES, Row, score_row
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.checks import checked_texts, ordered_labels
from ldlm_core.models.text import label_name
from ldlm_core.models.vocabulary import split_words


def bleu(texts: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Compute sacrebleu's lower-cased corpus BLEU. Each text has a list of references."""
    import sacrebleu  # slow to import

    # `force` accepts text that is already tokenised, as Yelp's is.
    metric = sacrebleu.BLEU(lowercase=True, force=True)
    return metric.corpus_score(texts, list(zip_longest(*references))).score


def round_trip_scores(originals: Sequence[str], decoded: Sequence[str]) -> tuple[float, float]:
    """Return the fraction of sentences that came back letter for letter, and their corpus BLEU."""
    import sacrebleu  # slow to import

    exact = fmean(a == b for a, b in zip(originals, decoded, strict=True))
    return exact, sacrebleu.corpus_bleu(decoded, [originals]).score


def edit_scores(
    texts: Sequence[str],
    sources: Iterable[str] | None,
    references: Iterable[Any] | None,
    labels: Iterable[Any] | None,
    classifier: Classifier | None,
) -> Iterator[Row]:
    """Compute the scores that the arguments allow. Each has one entry for each text, in order."""
    variants, subset, against = {MODEL: texts}, Subset((), len(texts)), {}
    if references is not None:
        against["reference_bleu"] = _aligned("references", references, len(texts))
    if sources is not None:
        against["source_bleu"] = _aligned("sources", sources, len(texts))
        variants[COPY] = [own[0] for own in against["source_bleu"]]
    if classifier:
        wanted = list(map(label_name, ordered_labels("labels", labels, len(texts))))
        classifier.require_labels(sorted(set(wanted)))
    for variant, own in variants.items():
        for metric, targets in against.items():
            yield score_row(metric, bleu(own, targets), variant, subset)
        if classifier:
            accuracy = classifier.agreement(own, wanted)
            yield score_row("label_accuracy", accuracy, variant, subset, classifier.name)


def references_by_source(split: pd.DataFrame) -> pd.DataFrame:
    """List a paired split's distinct sources, by their first row, each with its `references`."""
    references = split.groupby("source")["text"].agg(list)
    sources = split.drop_duplicates("source")[["source"]]
    return sources.assign(references=sources["source"].map(references))


def pair_scores(samples: pd.DataFrame, corpus: Corpus) -> Iterator[Row]:
    """Score a paired run's outputs, whose `row` is their source's in the test split.

    The control `shuffled_sources` gives each source another's output, which is what a model that
    ignored its source would score.
    """
    table, drafts = references_by_source(corpus.test), list[list[str]]()
    for (variant, seed), own in samples.groupby(["variant", "seed"], sort=False):
        texts, asked = own["text"].tolist(), table.loc[own["row"].tolist()]
        subset, outputs = Subset((int(str(seed)),), len(texts)), {str(variant): texts}
        if variant == MODEL:
            drafts.append(texts)
            outputs[SHUFFLED_SOURCES] = [*texts[1:], texts[0]]  # they are in random order
        for name, written in outputs.items():
            for metric, value in target_scores(written, asked, corpus.name == "e2e").items():
                yield score_row(metric, value, name, subset, reference="test")
    pooled = Subset((), len(asked))
    if len(drafts) > 1:
        yield score_row(
            "draft_bleu", bleu(drafts[0], [[text] for text in drafts[1]]), MODEL, pooled
        )
    if corpus.name == "e2e":
        rate = slot_error_rate(asked["references"].str[0].tolist(), asked["source"].tolist())
        yield score_row("slot_error_rate", rate, REFERENCE, pooled, reference="test")


def target_scores(texts: Sequence[str], asked: pd.DataFrame, is_e2e: bool) -> dict[str, float]:
    """Score a target for each row of `references_by_source`. ROUGE-L takes the best reference."""
    import sacrebleu  # slow to import
    from rouge_score.rouge_scorer import RougeScorer

    references = asked["references"].tolist()
    # The library's own tokenizer drops every letter outside ASCII.
    words = SimpleNamespace(tokenize=lambda text: [w.strip() for w in split_words(text.lower())])
    rouge = RougeScorer(["rougeL"], tokenizer=words)
    each = [
        rouge.score_multi(*pair)["rougeL"].fmeasure for pair in zip(references, texts, strict=True)
    ]
    scores = {
        "reference_bleu": bleu(texts, references),
        "chrf": sacrebleu.corpus_chrf(texts, list(zip_longest(*references))).score,
        "rouge_l": 100 * fmean(each),
    }
    return scores | (
        {"slot_error_rate": slot_error_rate(texts, asked["source"].tolist())} if is_e2e else {}
    )


def _aligned(name: str, entries: Any, count: int) -> list[list[str]]:
    """Check that there is a sentence, or a list of them, for each text."""
    if isinstance(entries, str | set | frozenset | dict) or not isinstance(entries, Iterable):
        raise InputError(f"{name} is a {type(entries).__name__}. Give a list, in the texts' order.")
    if len(entries := list(entries)) != count:
        raise InputError(
            f"There are {count} texts and {len(entries)} {name}. Give one for each text, in order."
        )
    lists = []
    for number, entry in enumerate(entries):
        try:
            lists.append(checked_texts([entry] if isinstance(entry, str) else entry))
        except InputError:
            raise InputError(f"{name}[{number}] is {entry!r}. Give a sentence there.") from None
    return lists
