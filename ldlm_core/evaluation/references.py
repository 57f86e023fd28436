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
from ldlm_core.evaluation.metrics import tokens
from ldlm_core.evaluation.models import Classifier
from ldlm_core.evaluation.scores import COPY, MODEL, REFERENCE, SHUFFLED_SOURCES, Row, score_row
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.checks import checked_texts, ordered_labels
from ldlm_core.models.text import label_name

_PUBLISHED = ("e2e", "yelp")


def bleu(texts: Sequence[str], references: Sequence[Sequence[str]], corpus: str = "") -> float:
    """Compute lower-cased corpus BLEU. Each text has a list of references.

    On a corpus with published scores, words are split by sacrebleu's 13a, as they were for those.
    """
    import sacrebleu  # slow to import

    if not (is_published := corpus in _PUBLISHED):
        texts = [" ".join(tokens(text)) for text in texts]
        references = [[" ".join(tokens(text)) for text in own] for own in references]
    # `force` accepts text that is already tokenised, as Yelp's is.
    metric = sacrebleu.BLEU(lowercase=True, force=True, tokenize="13a" if is_published else "none")
    return metric.corpus_score(texts, list(zip_longest(*references))).score


def round_trip_scores(originals: Sequence[str], decoded: Sequence[str]) -> tuple[float, float]:
    """Return the fraction of sentences that came back letter for letter, and their corpus BLEU."""
    import sacrebleu  # slow to import

    exact = fmean(a == b for a, b in zip(originals, decoded, strict=True))
    return exact, sacrebleu.corpus_bleu(decoded, [originals]).score


def edit_scores(
    texts: Sequence[str],
    sources: Iterable[str] | None,
    references: Any,
    labels: Iterable[Any] | None,
    classifier: Classifier | None,
    corpus: str = "",
) -> Iterator[Row]:
    """Compute the scores that the arguments allow. Each has one entry for each text, in order."""
    variants, subset = {MODEL: texts}, Subset((), len(texts))
    if references is not None:
        references = _aligned("references", references, len(texts))
    if sources is not None:
        variants[COPY] = [own[0] for own in _aligned("sources", sources, len(texts))]
    if classifier:
        wanted = list(map(label_name, ordered_labels("labels", labels, len(texts))))
        classifier.require_labels(sorted(set(wanted)))
    for variant, own in variants.items():
        scores = target_scores(own, references, variants.get(COPY), corpus)
        if COPY in variants:
            scores["source_bleu"] = bleu(own, [[text] for text in variants[COPY]], corpus)
        yield from (score_row(metric, value, variant, subset) for metric, value in scores.items())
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
    ignored its source would score. `copy` gives each source itself.
    """
    table, drafts = references_by_source(corpus.test), list[list[str]]()
    for (variant, seed), own in samples.groupby(["variant", "seed"], sort=False):
        texts, asked = own["text"].tolist(), table.loc[own["row"].tolist()]
        references, sources = asked["references"].tolist(), asked["source"].tolist()
        subset, outputs = Subset((int(str(seed)),), len(texts)), {str(variant): texts}
        if variant == MODEL:
            drafts.append(texts)
            outputs[SHUFFLED_SOURCES] = [*texts[1:], texts[0]]  # they are in random order
            outputs[COPY] = sources
        for name, written in outputs.items():
            for metric, value in target_scores(written, references, sources, corpus.name).items():
                yield score_row(metric, value, name, subset, reference="test")
    pooled = Subset((), len(asked))
    if len(drafts) > 1:
        yield score_row(
            "draft_bleu",
            bleu(drafts[0], [[text] for text in drafts[1]], corpus.name),
            MODEL,
            pooled,
        )
    if corpus.name == "e2e":
        rate = slot_error_rate(asked["references"].str[0].tolist(), asked["source"].tolist())
        yield score_row("slot_error_rate", rate, REFERENCE, pooled, reference="test")


def target_scores(
    texts: Sequence[str],
    references: Sequence[Sequence[str]] | None,
    sources: Sequence[str] | None,
    corpus: str,
) -> dict[str, float]:
    """Score texts against any references, and against any of E2E's meaning representations."""
    import sacrebleu  # these two are slow to import
    from rouge_score.rouge_scorer import RougeScorer

    scores = {}
    if references is not None:
        # The library's own tokenizer drops every letter outside ASCII.
        rouge = RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=tokens))
        pairs = zip(references, texts, strict=True)
        scores = {
            "reference_bleu": bleu(texts, references, corpus),
            "chrf": sacrebleu.corpus_chrf(texts, list(zip_longest(*references))).score,
            "rouge_l": 100 * fmean(rouge.score_multi(*own)["rougeL"].fmeasure for own in pairs),
        }
    if corpus == "e2e" and sources and all(source.endswith("]") for source in sources):
        scores["slot_error_rate"] = slot_error_rate(texts, sources)
    return scores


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
