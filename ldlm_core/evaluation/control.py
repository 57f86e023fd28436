"""Score infilling: whether it keeps a template's words, and how fluent the result is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ldlm_core.evaluation.metrics import words
from ldlm_core.evaluation.scorer import PERPLEXITIES, Scorer, Task
from ldlm_core.evaluation.scores import MODEL, REFERENCE, UNCONSTRAINED, Row, score_row
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.models.constraints import GAP
from ldlm_core.models.latent_diffusion import LatentDiffusionLM
from ldlm_core.models.progress import Progress

FEWEST_WORDS = 4  # in a sentence that becomes a template


def infill_scores(model: LatentDiffusionLM, scorer: Scorer, count: int, seed: int) -> Iterator[Row]:
    """Fill in templates cut from test sentences. They are corpus text, so only scores are kept."""
    corpus = scorer.corpus
    usable = [
        text
        for text in dict.fromkeys(Subset((seed,), len(corpus.test)).real(corpus, "test"))
        if len(text.split()) >= FEWEST_WORDS and not GAP.search(text)
        if model.token_counts([text])[0] <= model.max_length - 2
    ]
    if not (sentences := usable[:count]):
        return
    random, subset = np.random.default_rng(seed), Subset((seed,), len(sentences))
    templates, filled = [cut_gaps(text, random) for text in sentences], {REFERENCE: sentences}
    progress = Progress("Infilling test templates", 2 * len(templates))
    for variant in (MODEL, UNCONSTRAINED):
        request = replace(model.request(), templates=templates, forces_templates=variant == MODEL)
        filled[variant] = model.draw(len(templates), seed, request).texts
        progress.advance(len(templates))
    median = {"infill_perplexity_median": PERPLEXITIES["perplexity_median"]}
    for variant, texts in filled.items():
        kept = np.mean([keeps_words(*pair) for pair in zip(templates, texts, strict=True)])
        yield score_row("infill_kept", float(kept), variant, subset)
        yield from scorer.score("Scoring infilled text", [Task(median, variant, subset, texts)])


def cut_gaps(text: str, random: np.random.Generator) -> str:
    """Cut a text at random into four runs of words, and turn every other run into a gap."""
    parts = text.split()
    cuts = np.sort(random.choice(np.arange(1, len(parts)), 3, replace=False))
    runs = [" ".join(run) for run in np.split(np.array(parts, dtype=object), cuts)]
    first_gap = int(random.integers(2))
    return " ".join("___" if i % 2 == first_gap else run for i, run in enumerate(runs))


def keeps_words(template: str, text: str) -> bool:
    """Say whether all of a template's words and punctuation occur in the text, in their order."""
    given, written = words([" ".join(GAP.sub(" ", template).split()), text])
    rest = iter(written)
    return all(word in rest for word in given)
