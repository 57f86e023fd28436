"""Generate a target for each source text, keeping the best of several drafts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ldlm_core.data.corpus import checked_texts
from ldlm_core.errors import require_count
from ldlm_core.generation.sampling import MOST_SENTENCES, Generated, OnBatch, TextModel


def checked_sources(model: TextModel, source: str | Iterable[str]) -> list[str]:
    """Check one source or a list of them."""
    if isinstance(source, str) or not isinstance(source, Iterable):
        return [model.checked_source("source", source)]
    sources = enumerate(checked_texts(source, name="source"))
    return [model.checked_source(f"source[{number}]", own) for number, own in sources]


def generate_targets(
    model: TextModel,
    sources: Sequence[str],
    n: int,
    seed: int,
    on_batch: OnBatch | None = None,
    **controls: Any,
) -> Generated:
    """Return the first source's n outputs, then the second's, and so on."""
    require_count("n", n, most=MOST_SENTENCES)
    drafts, done = max(1, model.config.candidates), [0]

    def count_outputs(written: int) -> None:
        before, done[0] = done[0] // drafts, done[0] + written
        if on_batch and done[0] // drafts > before:
            on_batch(done[0] // drafts - before)

    each = tuple(source for source in sources for _ in range(n * drafts))
    written = replace(model, sources=each).generate(
        len(each), seed, on_batch=count_outputs, **controls
    )
    groups = (written.texts[start : start + drafts] for start in range(0, len(each), drafts))
    return replace(written, texts=list(map(minimum_bayes_risk, groups)))


def minimum_bayes_risk(drafts: Sequence[str]) -> str:
    """Choose the draft with the highest mean chrF against the others (Kumar and Byrne, 2004).

    chrF weighs recall above precision, so a draft that drops a fact which the others state loses.
    """
    if len(distinct := list(dict.fromkeys(drafts))) == 1:
        return drafts[0]
    import sacrebleu  # slow to import

    chrf = sacrebleu.CHRF(lowercase=True)
    return max(distinct, key=lambda own: sum(chrf.sentence_score(own, [x]).score for x in drafts))
