"""Scores against text on which no result is reported, so that settings may be chosen by them."""

from dataclasses import replace

from ldlm_core.errors import InputError
from ldlm_core.evaluation.scorer import COMPARING, METRICS, Scorer, Task
from ldlm_core.evaluation.scores import MIN_MAUVE_N, MODEL, score_table, summarise
from ldlm_core.evaluation.subsets import Subset
from ldlm_core.study.experiment.corpora import load_training_corpus
from ldlm_core.study.experiment.pipeline import Experiment

REFERENCE_DRAWS = 5


class Validation:
    """Each comparison is repeated over draws of real text, with one clustering seed.

    The real text is the validation split. With `unused` it is the training text that `train_limit`
    left out, apart from the held-out text, which suits a corpus whose splits differ, as E2E's do.
    """

    def __init__(self, experiment: Experiment, n: int, unused: bool = False) -> None:
        corpus = experiment.corpus
        if unused:
            whole = load_training_corpus(experiment.config.replace(train_limit=0)).train
            corpus = replace(corpus, validation=whole[~whole["text"].isin(corpus.train["text"])])
        self.scorer = Scorer(
            corpus, experiment.scorer.oracle, experiment.scorer.judge, mauve_repeats=1
        )
        self.references = [
            Subset((seed,), n).real(corpus, "validation") for seed in range(REFERENCE_DRAWS)
        ]
        self.n = len(self.references[0])
        if self.n < MIN_MAUVE_N:
            raise InputError(
                f"MAUVE needs {MIN_MAUVE_N} samples and as many validation sentences, and here n "
                f"is {self.n}. Raise n, or use a larger corpus."
            )

    def scores(self, texts: list[str], *names: str) -> dict[str, float]:
        """Return the mean of each metric whose evaluation model the run has, and MAUVE's s.d."""
        tasks = [
            Task(
                {name: METRICS[name]},
                MODEL,
                Subset((seed,), self.n),
                texts,
                real if name in COMPARING else [],
            )
            for name in names
            for seed, real in enumerate(self.references[: None if name in COMPARING else 1])
        ]
        summary = summarise(score_table(self.scorer.score("Scoring", tasks))).set_index("metric")
        spread = {"mauve_sd": float(summary["sd"]["mauve"])} if "mauve" in names else {}
        return {str(name): float(mean) for name, mean in summary["mean"].items()} | spread
