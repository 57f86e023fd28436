"""Score the stored samples of outdated records again, in place, under today's scoring version.

    python -m scripts.update_scores book/results/runs/*

This needs no weights. It replaces scores.csv, so use it on records that are under version control.
"""

import argparse
import logging
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core.data.corpus import Corpus
from ldlm_core.errors import InputError
from ldlm_core.evaluation.any_samples import DEFAULT_JUDGE
from ldlm_core.evaluation.models import Classifier, load_oracle_and_judge
from ldlm_core.evaluation.protocol import evaluate
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import (
    SCORING_VERSION,
    headline,
    missing_scores,
    score_table,
    write_scores,
)
from ldlm_core.evaluation.subsets import SampleSizes
from ldlm_core.models.device import Compute
from ldlm_core.models.files import write_record
from ldlm_core.models.pretrained import find_model
from ldlm_core.models.progress import log
from ldlm_core.study.config import stored_settings
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.corpora import find_training_corpus
from ldlm_core.study.provenance import provenance

_WORD_METRICS = (
    *("length_distance", "repetition", "unfinished"),
    *("reference_bleu", "draft_bleu", "rouge_l"),
)
_scorers: dict[str, Scorer] = {}  # by their corpus's fingerprint, since each indexes its 4-grams


def update_scores(record: Path, judge: str, sampling_seeds: int | None = None) -> None:
    """Evaluate a record's samples by its own settings, and by `judge` if it had none.

    `sampling_seeds` limits the work to the first so many. The samples themselves stay as they are.
    """
    result, compute = records.stored_result(record), Compute.choose("auto")
    settings = stored_settings(result["config"])
    corpus = find_training_corpus(settings, result["provenance"]["data_fingerprint"])
    if corpus is None or "withheld" in result or result.get("model_labelled"):
        raise InputError(
            f"{record} can't be scored again: that needs all its samples, and its corpus as it was "
            "trained on, with the corpus's own labels. Run the experiment again."
        )
    if result["scoring_version"] == 2:
        _update_word_scores(record, result, settings, corpus)
        return
    settings["judge"] = judge if settings["judge"] == "none" else settings["judge"]
    oracle, judging = load_oracle_and_judge(settings["oracle"], settings["judge"], compute)
    classifier = None
    if settings["classifier"] != "none":
        classifier = Classifier(find_model("classifier", settings["classifier"]), compute)
    if sampling_seeds:
        settings |= {"sampling_repeats": sampling_seeds, "class_repeats": 0}
    sizes = SampleSizes(**{own.name: settings[own.name] for own in fields(SampleSizes)})

    samples = pd.DataFrame(records.stored_samples(record), dtype=object)
    scorer = Scorer(corpus, oracle, judging, settings["mauve_repeats"])
    new, old = (
        score_table(evaluate(samples, scorer, sizes, classifier, hold_out=settings["hold_out"])),
        records.stored_scores(record),
    )
    # Times and round trips came from the weights and stay true. An oracle's score of text that
    # wasn't stored, such as an infill's perplexity, can't be renewed and is dropped.
    kept = old[old["oracle"].isna() & ~old["metric"].isin(new["metric"])]
    scores = pd.concat([new, kept], ignore_index=True)

    models = {"oracle": oracle, "judge": judging, "classifier": classifier}
    result["config"]["judge"] = judging.name if judging else "none"
    result["provenance"] |= {f"{role}_revision": m.revision for role, m in models.items() if m}
    result["provenance"]["rescoring"] = provenance(compute)
    result |= {"scoring_version": SCORING_VERSION, "metrics": headline(scores)}
    result["missing_scores"] = missing_scores(scores)
    result["rows"] = {"samples": len(samples), "scores": len(scores)}
    write_scores(record / records.SCORES, scores)
    write_record(record / records.RESULT, result)


def _update_word_scores(
    record: Path, result: dict[str, Any], settings: dict[str, Any], corpus: Corpus
) -> None:
    """Renew the scores that split words in our own way. Version 3 changed no other."""
    scores = records.stored_scores(record)
    is_due = scores["metric"].isin(_WORD_METRICS)
    seeds = scores["seed"][is_due].nunique() or settings["sampling_repeats"]  # that were scored
    sizes = SampleSizes(**{own.name: settings[own.name] for own in fields(SampleSizes)})
    samples = pd.DataFrame(records.stored_samples(record), dtype=object)
    scorer = _scorers.setdefault(corpus.fingerprint, Scorer(corpus, None))
    rows = evaluate(samples, scorer, replace(sizes, sampling_repeats=seeds), hold_out=True)
    keys = [column for column in scores if column != "value"]
    renewed = scores[keys].merge(score_table(rows).drop_duplicates(keys), "left", on=keys)["value"]
    if renewed[is_due].isna().any():
        raise InputError(f"{record} was scored on other subsets. Run the experiment again.")
    scores["value"] = renewed.where(is_due, scores["value"])
    write_scores(record / records.SCORES, scores)
    result["metrics"] |= {k: v for k, v in headline(scores).items() if k in _WORD_METRICS}
    write_record(record / records.RESULT, result | {"scoring_version": SCORING_VERSION})


def main(arguments: Sequence[str] | None = None) -> None:
    """Update each outdated record that the command line names, and skip the others."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("records", nargs="+", type=Path, help="folders of collected records")
    parser.add_argument("--judge", default=DEFAULT_JUDGE, help="for records that had no judge")
    parser.add_argument("--sampling-seeds", type=int, help="score only the first so many")
    asked = parser.parse_args(arguments)
    for record in asked.records:
        if records.stored_result(record)["scoring_version"] < SCORING_VERSION:
            log.info("Scoring %s again", record)
            update_scores(record, asked.judge, asked.sampling_seeds)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
