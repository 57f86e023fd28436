# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What each metric can see
#
# Real validation sentences are damaged in known ways, and scored against other real ones. There are two studies.
# `doses` asks which damage each metric notices, and `sizes` asks how many sentences MAUVE needs to notice it.
#
# ```
# papermill calibrate_metrics.ipynb out.ipynb -p results ../book/results
# ```

# %% tags=["parameters"]
# Parameters
studies = "doses, sizes"  # The studies to run, between commas
dataset = "sst"  # e2e, sst, demo, or your file or folder
oracle = "gpt2"  # Causal language model behind MAUVE and perplexity
judges = "distilbert, bert"  # Masked language models, between commas; sizes takes the last
n = 500  # For doses: sentences on each side
halvings = 10  # For doses: random halvings of the undamaged text, which give each metric's noise
trials = 40  # For sizes: random subsets at each sample size
device = "auto"  # auto, cpu, cuda or cuda:N
results = "."  # The records are written to calibration/ in this folder

# %%
from ldlm_core.study import notebook

notebook.use_helpers()

from pathlib import Path

import pandas as pd

from ldlm_core import InputError, load_corpus, storage
from ldlm_core.models.device import Compute
from ldlm_core.models.files import write_record, write_text
from ldlm_core.study import display
from ldlm_core.study.config import listed
from notebooks.helpers import calibration

notebook.show_progress()
notebook.read_parameters(
    globals(), "studies dataset oracle judges n halvings trials device results"
)
if not set(listed(studies)) <= {"doses", "sizes"}:
    raise InputError(f"studies={studies!r} can't be used. Name doses, sizes or both.")
corpus, folder = load_corpus(dataset), Path(results) / "calibration"
compute = Compute.choose(device)
storage.ensure_writable(folder, "results")


def save(name: str, scores: pd.DataFrame, record: dict) -> None:
    write_text(folder / f"{name}.csv", scores.round(5).to_csv(index=False))
    write_record(folder / f"{name}.json", record)


# %% [markdown]
# ## Which damage does each metric notice?
#
# A good metric ignores typography, and moves with the dose of any damage that a reader would mind. The dose is
# the fraction of the sentences that are damaged. `none` is the same sentences, undamaged.

# %%
if "doses" in listed(studies):
    scores, record = calibration.calibrate(corpus, oracle, listed(judges), n, halvings, compute)
    save(corpus.name, scores, record)
    first = scores[scores["seed"] == 0].fillna({"oracle": ""})
    table = first.pivot_table("value", ["damage", "dose"], ["metric", "oracle"], sort=False)
    display.show(table.round(3))

# %% [markdown]
# ## How many sentences does MAUVE need?
#
# Each cell is the AUC: how often n damaged sentences score below n undamaged ones. 0.5 is chance. A sample size
# is reliable if every AUC is at least 0.95, at that size and at each larger one.

# %%
if "sizes" in listed(studies):
    by_size, record = calibration.calibrate_sizes(
        corpus, oracle, listed(judges)[-1], trials, compute
    )
    save(f"{corpus.name}-sizes", by_size, record)
    display.show(calibration.separation(by_size).round(3))
    print("The smallest reliable n:", calibration.smallest_reliable_n(by_size))
