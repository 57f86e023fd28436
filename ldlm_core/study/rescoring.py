"""Score a file of samples, or score a stored run again, even if its weights are gone.

The `score` command and the `score_samples` notebook both call `rescore`.
"""

import glob
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import Field

from ldlm_core import storage
from ldlm_core.data.corpus import BUILT_IN, Corpus
from ldlm_core.data.rows import RowFile
from ldlm_core.data.text import column_key
from ldlm_core.errors import DamagedError, InputError
from ldlm_core.evaluation.any_samples import (
    DEFAULT_JUDGE,
    FEWEST_TEXTS,
    checked_samples,
    reference_corpus,
    resolve_split,
    score_edits,
    score_variants,
)
from ldlm_core.evaluation.models import SENTIMENT_LABELS, load_oracle_and_judge
from ldlm_core.evaluation.references import references_by_source
from ldlm_core.evaluation.scorer import Scorer
from ldlm_core.evaluation.scores import (
    LEVEL,
    MODEL,
    SCORING_VERSION,
    Row,
    missing_scores,
    score_summary,
    write_scores,
)
from ldlm_core.models.device import Compute
from ldlm_core.models.files import read_record, write_record, writing
from ldlm_core.models.progress import log
from ldlm_core.models.text import label_name
from ldlm_core.study.config import Settings, listed
from ldlm_core.study.experiment import records
from ldlm_core.study.experiment.corpora import (
    find_training_corpus,
    load_training_corpus,
    with_unseen_text_only,
)
from ldlm_core.study.provenance import provenance

_REFERENCE_COLUMN = re.compile(r"(ref|reference)s? ?\d*")
_SAMPLE_FIELDS = {"text", "label", "seed", "variant"}  # of each line of a run's samples.jsonl


class Rescoring(Settings):
    """These are the parameters of the notebook `score_samples`, which explains each of them."""

    samples: str
    dataset: str | None = None
    encoding: str = "utf-8"
    text_column: str = Field("auto", coerce_numbers_to_str=True)
    source_column: str = "auto"
    reference_column: list[str] | str = "auto"
    label_column: str = "auto"
    classifier: str = "auto"
    split: str = "auto"
    oracle: str = "gpt2"
    judge: str = DEFAULT_JUDGE
    variants: list[str] | str | None = None
    n: int | None = Field(None, ge=FEWEST_TEXTS)
    draws: int = Field(1, ge=1)
    seed: int = Field(0, ge=0)
    name: str | None = Field(None, pattern=r"^\w[\w-]*$")
    device: str = "auto"


def rescore(asked: Rescoring) -> dict[str, pd.DataFrame]:
    """Score each file or run that `asked.samples` names, and return the scores by its path.

    With a `name`, they are also stored beside it. Every input is checked before any is scored.
    """
    jobs, corpora = [], dict[str, Corpus]()
    for source in _find_sources(asked.samples):
        target = _target(source, asked.name) if asked.name else None
        corpus = _corpus_for(source, asked)
        split = resolve_split(corpus, asked.split)
        corpora.setdefault(corpus.fingerprint, corpus)
        jobs.append((source, _read_variants(source, asked), corpus.fingerprint, split, target))

    compute, found = Compute.choose(asked.device), {}
    oracle, judge = load_oracle_and_judge(asked.oracle, asked.judge, compute)
    scorers = {key: Scorer(corpus, oracle, judge) for key, corpus in corpora.items()}
    models = {"oracle_revision": oracle, "judge_revision": judge}
    made_by = provenance(compute) | {k: model.revision for k, model in models.items() if model}
    for source, variants, fingerprint, split, target in jobs:
        scorer = scorers[fingerprint]
        log.info("Scoring %s against %s", source, scorer.corpus.name)
        edits = _edit_scores(source, asked, scorer.corpus, compute)
        scores = score_variants(variants, scorer, split, asked.seed, asked.draws, asked.n, edits)
        found[str(source)] = scores
        if target:
            record = {"split": split, "draws": asked.draws, "seed": asked.seed}
            record["provenance"] = {**made_by, "data_fingerprint": fingerprint}
            _store(target, scores, record)
    return found


def describe(source: str, scores: pd.DataFrame) -> list[str]:
    """Name a source and the corpus that it was scored against, and summarise its scores."""
    variant = MODEL if MODEL in set(scores["variant"]) else scores["variant"].iloc[0]
    title = f"{source} ({variant}), scored against the corpus {scores['dataset'].iloc[0]}:"
    return [title, *score_summary(scores, variant)]


def _find_sources(pattern: str) -> list[Path]:
    """List the files and scoring folders that a path or a glob pattern names."""
    given = Path(pattern).expanduser()
    paths = [given] if given.exists() else sorted(map(Path, glob.glob(str(given))))  # noqa: PTH207
    if not paths:
        raise InputError(f"samples={pattern!r} names no file or folder in {Path.cwd()}.")
    sources = []
    for path in paths:
        source = _scoring_at(path) or path
        if source.is_dir() and not records.is_scored(source):
            raise InputError(
                f"{path} holds no {records.RESULT}. Name a finished run or record, or a file."
            )
        sources.append(source)
    return sources


def _scoring_at(path: Path) -> Path | None:
    """Find the finished scoring of a run folder, of a record, or of either's samples.jsonl."""
    folder = path.parent if path.name == records.SAMPLES else path
    scoring = folder / (records.latest_scoring(folder) or "")
    return scoring if records.is_scored(scoring) else None


def _corpus_for(source: Path, asked: Rescoring) -> Corpus:
    """Load a run's own corpus, or the one that `dataset` names, which may be that of a run."""
    if source.is_dir():
        return _corpus_of_run(source, asked.dataset)
    is_path = asked.dataset not in (None, *BUILT_IN)
    if is_path and (scoring := _scoring_at(Path(str(asked.dataset)).expanduser())):
        return _corpus_of_run(scoring, None)
    return reference_corpus(asked.dataset, asked.split, asked.encoding)


def _corpus_of_run(scoring: Path, dataset: str | None) -> Corpus:
    """Load exactly the text that a run was trained on. `dataset` says where it is now."""
    result, run_config = records.stored_result(scoring), scoring.parent / records.CONFIG
    settings = result["config"]
    if run_config.exists():  # only this file has the path of a user's own corpus
        dataset = dataset or read_record(run_config)["config"]["dataset"]
    if not dataset and settings["dataset"] not in BUILT_IN:
        raise InputError(
            f"{scoring} was trained on {settings['dataset']}, whose path a record doesn't keep. "
            "Set dataset to that file or folder."
        )
    settings = {**settings, "dataset": dataset or settings["dataset"]}
    fingerprint = result["provenance"]["data_fingerprint"]
    # Loading it after a miss downloads a built-in corpus, or says what is wrong with a file.
    corpus = find_training_corpus(settings, fingerprint) or load_training_corpus(settings)
    if corpus.fingerprint != fingerprint:
        raise InputError(
            f"{scoring} was trained on other text than {corpus.name}. Set dataset to its corpus."
        )
    return with_unseen_text_only(corpus, settings)


def _read_variants(source: Path, asked: Rescoring) -> dict[str, list[str]]:
    """Read a file's sentences, or those that each variant of a run generated without a label."""
    lines = records.stored_samples(source) if source.is_dir() else _copied_samples(source)
    if not lines:
        return {MODEL: checked_samples(_open_file(source, asked).inputs)}
    if any(line["text"] is None for line in lines):
        raise InputError(
            f"{source} withholds samples that copy training sentences, so the rest are no fair "
            "draw. Score the run folder that it was collected from."
        )
    variants: dict[str, list[str]] = {}
    for line in lines:
        if line["label"] is None and line["variant"] != LEVEL:
            variants.setdefault(line["variant"], []).append(line["text"])
    wanted = listed(asked.variants) or [*variants] or [MODEL]
    if absent := [variant for variant in wanted if variant not in variants]:
        raise InputError(
            f"{source} has no unlabelled samples of the variant {absent[0]!r}. It has them of: "
            f"{', '.join(variants) or 'none'}."
        )
    return {variant: variants[variant] for variant in wanted}


def _open_file(file: Path, asked: Rescoring) -> RowFile:
    return RowFile(
        file, "text" if asked.text_column == "auto" else asked.text_column, asked.encoding
    )


def _read_edits(file: RowFile, asked: Rescoring, corpus: Corpus) -> pd.DataFrame:
    """Read a file's sentences, with any of their sources, references and labels."""
    table = pd.DataFrame({"text": file.inputs})
    for key, usual in {"source": ("original", "source"), "label": ("label",)}.items():
        given = getattr(asked, f"{key}_column")
        if name := file.find(*usual) if given == "auto" else given != "none" and given:
            table[key] = file.cells(name, f"{key}_column")
    named = asked.reference_column
    names = [name.strip() for name in named.split(",")] if isinstance(named, str) else named
    if names == ["auto"]:
        names = [name for name in file.names if _REFERENCE_COLUMN.fullmatch(column_key(name))]
        # Alone, a "target" may as well be a class.
        names += [name] if "source" in table and (name := file.find("target")) else []
    if names and names != ["none"]:
        table["reference"] = file.lists(names, "reference_column")
    table = table[table.map(len).any(axis=1)]  # a blank line belongs to no source
    for key in {"source", "reference"} & set(table):
        if len(empty := table.index[table[key].map(len) == 0]):
            raise InputError(f"{file.place(empty[0])} has no {key}. Fill it in, or remove the row.")
    if corpus.source_column and "source" in table and not names:
        known = references_by_source(pd.concat([corpus.validation, corpus.test]))
        found = table["source"].map(known.set_index("source")["references"])
        if found.notna().all():
            table["reference"] = found
    return table


def _edit_scores(source: Path, asked: Rescoring, corpus: Corpus, compute: Compute) -> list[Row]:
    """Score a file's sentences as edits, if it has their sources or references."""
    if source.is_dir() or _copied_samples(source):
        return []
    table = _read_edits(_open_file(source, asked), asked, corpus)
    if not {"source", "reference"} & set(table) and asked.label_column == "auto":
        return []
    labels, classifier = table.get("label"), asked.classifier
    if classifier == "auto":  # which can only check sentiment
        is_asked = asked.label_column != "auto"
        is_sentiment = labels is not None and {*map(label_name, labels)} <= {*SENTIMENT_LABELS}
        classifier = "sentiment" if is_asked or is_sentiment else "none"
    given = table.get("source"), table.get("reference"), None if classifier == "none" else labels
    return score_edits(table["text"].tolist(), *given, classifier, compute, corpus.name)


def _copied_samples(file: Path) -> list[dict[str, Any]]:
    """Read a copy of a run's samples.jsonl, which mixes variants. Any other file gives nothing."""
    with suppress(DamagedError):
        lines = storage.read_lines(file) if file.suffix == ".jsonl" else []
        if all(line.keys() >= _SAMPLE_FIELDS for line in lines):
            return lines
    return []


def _target(source: Path, name: str) -> Path:
    """Choose the CSV file for a named rescoring, which may replace an earlier rescoring only."""
    is_run = source.is_dir()
    scores = source / f"{name}.csv" if is_run else source.with_name(f"{source.stem}-{name}.csv")
    record = scores.with_suffix(".json")
    # A run's file may be absent today, and the rescoring would then be read in its place.
    is_taken = is_run and name.lower() in {Path(file).stem for file in records.FILES}
    if is_taken or ((scores.exists() or record.exists()) and not _is_rescoring(record)):
        raise InputError(
            f"name={name!r} would overwrite {record.stem}.* in {record.parent}, which is not an "
            "earlier rescoring. Choose another name."
        )
    return scores


def _is_rescoring(record: Path) -> bool:
    with suppress(InputError):
        return "draws" in read_record(record)
    return False


def _store(target: Path, scores: pd.DataFrame, record: Mapping[str, Any]) -> None:
    """Write the scores last, so that a kill never leaves them beside another rescoring's record."""
    with writing(target):
        target.unlink(missing_ok=True)
    about = {"scoring_version": SCORING_VERSION, "dataset": scores["dataset"].iloc[0]}
    missing = {"missing_scores": missing_scores(scores)}
    write_record(target.with_suffix(".json"), {**about, **missing, **record})
    write_scores(target, scores)
