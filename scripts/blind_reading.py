"""Have a reader label our texts without knowing what wrote them, and record the verdicts.

    python -m scripts.blind_reading sheet sense sheet.csv
    python -m scripts.blind_reading record sense sheet.csv --reader "a language model"

Between the two, the reader answers the sheet's question with yes or no in its column `verdict`.
The record holds each item's origin and verdict, and no text.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from book.helpers.study import OWN_RESULTS, Study
from ldlm_core import load_corpus, storage
from ldlm_core.data import yelp_references
from ldlm_core.data.corpus import random_subset
from ldlm_core.data.text import normalise
from ldlm_core.models.device import Compute
from ldlm_core.models.files import write_record
from ldlm_core.study.provenance import provenance

SAMPLES, EDITS = 20, 100  # of each model, and of each editor
QUESTIONS = {
    "sense": "Does this make sense, as something that a person might have written? Small slips of "
    "spelling or grammar are allowed. Nonsense, self-contradiction and broken sentences are not.",
    "edits": "Is the edit all three of these: flipped to the sentiment asked for, with no opposite "
    "judgement left in; fluent; and faithful to the rest of the original?",
}
_READ = {
    **{
        f"sst-{encoder}-384x{layers}-seed_0": ["model"]
        for encoder in ("t5_small", "t5_base", "bart_base")
        for layers in (2, 6)
    },
    "decoders-sst": ["model", "nearest_token"],
    "tuned-e2e": ["model", "baseline"],
    **{
        run: ["model"]
        for run in ("laptop-sst", "laptop-e2e", "tuned-sst", "sentence-sst", "sentence-e2e")
    },
    **{run: ["model"] for run in ("flow-preset-e2e", "flow-e2e")},
}

Item = tuple[str, str, int, str]  # its run or corpus, its variant, its row, and what is shown


def samples() -> Iterator[Item]:
    """List each model's first samples, and as many real sentences of each corpus."""
    study = Study(OWN_RESULTS)
    groups = {(run, own): study.first(run, SAMPLES, own) for run in _READ for own in _READ[run]}
    for name in ("sst", "e2e"):
        groups[name, "reference"] = random_subset(load_corpus(name).train, SAMPLES)["text"].tolist()
    for (run, variant), texts in groups.items():
        yield from ((run, variant, row, normalise(text)) for row, text in enumerate(texts))


def edits() -> Iterator[Item]:
    """List our edits, LatentOps's and people's, of the same random sentences of Yelp."""
    test = load_corpus("yelp").test
    files = {
        "model": OWN_RESULTS / "tasks/yelp-transfer.txt",
        "latentops": storage.data_dir() / "yelp/latentops/latentops.txt",
    }
    editors = {name: file.read_text("utf-8").splitlines() for name, file in files.items()}
    for row in np.random.default_rng(0).permutation(len(test))[:EDITS].tolist():
        source, wanted = test["text"].iloc[row], set(test["label"]) - {test["label"].iloc[row]}
        for editor, texts in (editors | {"people": yelp_references()}).items():
            # Case and spacing would give an editor away.
            shown = f"{normalise(source)} → ({min(wanted)}) {normalise(texts[row])}".lower()
            yield "yelp", editor, row, shown


def main() -> None:
    """Write a shuffled sheet, or record a filled one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["sheet", "record"])
    parser.add_argument("reading", choices=list(QUESTIONS))
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--reader", help="who or what gave the verdicts")
    asked = parser.parse_args()
    items = samples() if asked.reading == "sense" else edits()
    table = pd.DataFrame(items, columns=["run", "variant", "row", "text"])
    table = table.sample(frac=1, random_state=0, ignore_index=True)
    question = QUESTIONS[asked.reading]
    if asked.step == "sheet":
        sheet = pd.DataFrame({question: table["text"], "verdict": None})
        sheet.to_csv(asked.sheet, index=False, mode="x")
        return
    sheet = pd.read_csv(asked.sheet, keep_default_na=False)
    table["accepted"] = sheet["verdict"].str.strip().str.lower().map({"yes": 1, "no": 0})
    if not asked.reader or table["accepted"].isna().any():
        parser.error("Give --reader, and a verdict of yes or no in every row.")
    if sheet[question].tolist() != table["text"].tolist():
        parser.error("The sheet's texts are not today's, or were reordered. Make a new sheet.")
    file = OWN_RESULTS / "readings" / f"{asked.reading}.csv"
    about = {"question": question, "reader": asked.reader}
    write_record(
        file.with_suffix(".json"), about | {"provenance": provenance(Compute.choose("cpu"))}
    )
    table.drop(columns="text").sort_values(["run", "variant", "row"]).to_csv(file, index=False)


if __name__ == "__main__":
    main()
