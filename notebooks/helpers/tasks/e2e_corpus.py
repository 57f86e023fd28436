"""E2E as the control tasks use it, with Diffusion-LM's targets kept out of the training text."""

import json
import zlib
from pathlib import Path
from typing import Any

import pandas as pd

from ldlm_core import InputError, load_corpus, storage
from ldlm_core.data.builtin import e2e_table
from ldlm_core.models.files import write_text

TARGETS_SOURCE = "the folder datasets/control_target of Diffusion-LM's repository"


def published_targets(name: str) -> list[dict[str, Any]]:
    """Read one file of Li et al.'s (2022) targets, without their START, line break and END."""
    path = storage.data_dir() / "e2e-control" / f"{name}.json"
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy it there from {TARGETS_SOURCE}.")
    targets = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [own | {key: own[key][1:-2] for key in ("pos", "words_")} for own in targets]


def control_corpus() -> Path:
    """Write the corpus as a CSV file in the cache, and return its path.

    E2E's own test split has another distribution than its training text. So the validation and
    test text here are the two halves of E2E's held-out text, divided by meaning representation.
    """
    e2e, path = load_corpus("e2e"), storage.cache_dir() / "tasks" / "e2e-control.csv"
    assert e2e.held_out is not None
    targets = published_targets("target_pos") + published_targets("target_compose_pos_attr")
    spelt = {"".join(own["words_"]) for own in targets}
    meanings = e2e_table("train")["mr"]
    halves = meanings.map(lambda mr: ("validation", "test")[zlib.crc32(mr.encode()) // 10 % 2])
    texts = e2e.train["text"]
    table = pd.DataFrame(
        {"text": texts, "split": halves.where(texts.isin(e2e.held_out["text"]), "train")}
    )
    # Their tokenizer only adds spaces, so text is compared without any.
    table = table[~texts.str.replace(" ", "").isin(spelt)].drop_duplicates("text")
    write_text(path, table.to_csv(index=False))
    return path
