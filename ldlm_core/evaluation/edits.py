"""Score edited sentences against their sources, their references and their requested labels.

MAUVE compares distributions, so it can't see that an edit lost its sentence. BLEU against the
source can, and label accuracy shows whether the edit did anything: copying wins the first and
fails the second, so its row stands beside the model's.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any

from ldlm_core.data.corpus import checked_texts, ordered_labels
from ldlm_core.data.text import label_name
from ldlm_core.errors import InputError
from ldlm_core.evaluation.models import Classifier
from ldlm_core.evaluation.scores import COPY, MODEL, Row, score_row
from ldlm_core.evaluation.subsets import Subset


def bleu(texts: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    """Compute sacrebleu's lower-cased corpus BLEU. Each text has a list of references."""
    import sacrebleu  # slow to import

    # `force` accepts text that is already tokenised, as Yelp's is.
    metric = sacrebleu.BLEU(lowercase=True, force=True)
    return metric.corpus_score(texts, list(zip_longest(*references))).score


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
