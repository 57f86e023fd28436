"""Measure whether infilling keeps the words of its template."""

from collections.abc import Iterator

import numpy as np

from ldlm_core.diffusion import Condition
from ldlm_core.evaluation.metrics import words
from ldlm_core.evaluation.scorer import PERPLEXITIES, Scorer, Task
from ldlm_core.evaluation.scores import MODEL, REFERENCE, UNCONSTRAINED, Row, score_row
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.generation.constraints import GAP
from ldlm_core.generation.infilling import infill
from ldlm_core.generation.model import Sampling, TextModel
from ldlm_core.runtime.progress import Progress

FEWEST_WORDS = 4  # in a sentence that becomes a template


def infill_scores(
    model: TextModel, scorer: Scorer, n: int, seed: int, sampling: Sampling
) -> Iterator[Row]:
    """On templates cut from test sentences. Those are corpus text, so only scores are kept."""
    corpus, space = scorer.corpus, model.space
    shuffled = Subset((seed,), len(corpus.test)).real(corpus, "test")
    usable = [
        text
        for text in dict.fromkeys(shuffled)
        if len(text.split()) >= FEWEST_WORDS and not GAP.search(text)
        if space.whole_lengths([text])[0] <= space.max_length - 2
    ]
    if not (sentences := usable[:n]):
        return
    random, draw = np.random.default_rng(seed), Subset((seed,), len(sentences))
    templates, progress = (
        [cut_gaps(text, random) for text in sentences],
        Progress("Infilling", 2, unit="variants"),
    )
    filled = {REFERENCE: sentences}
    for variant in (MODEL, UNCONSTRAINED):
        anything, forced = Condition(len(model.labels)), variant == MODEL
        filled[variant] = infill(model, templates, anything, seed, sampling, None, forced)
        progress.advance()
    median = {"infill_perplexity_median": PERPLEXITIES["perplexity_median"]}
    for variant, texts in filled.items():
        kept = np.mean([keeps_words(*pair) for pair in zip(templates, texts, strict=True)])
        yield score_row("infill_kept", float(kept), variant, draw)
        yield from scorer.score("Infilled text", [Task(median, variant, draw, texts)])


def cut_gaps(text: str, random: np.random.Generator) -> str:
    """The text is cut at random into four runs of words, and every other run becomes a gap."""
    parts = text.split()
    cuts = np.sort(random.choice(np.arange(1, len(parts)), 3, replace=False))
    runs = [" ".join(run) for run in np.split(np.array(parts, dtype=object), cuts)]
    first_gap = int(random.integers(2))
    return " ".join("___" if i % 2 == first_gap else run for i, run in enumerate(runs))


def keeps_words(template: str, text: str) -> bool:
    """Whether all of the template's words and punctuation occur in the text, in their order."""
    given, written = words([" ".join(GAP.sub(" ", template).split()), text])
    rest = iter(written)
    return all(word in rest for word in given)
