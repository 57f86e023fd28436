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
# Real validation sentences are damaged in known ways, and scored against other real ones. A good metric
# ignores typography, and moves with the dose of any damage that a reader would mind.
#
# ```
# papermill calibrate_metrics.ipynb out.ipynb -p results ../book/results
# ```

# %% tags=["parameters"]
# Parameters
dataset = "sst"  # e2e, sst, demo, or your file or folder
oracle = "gpt2"  # Causal language model behind MAUVE and perplexity
judges = "distilbert, bert"  # Masked language models to try, between commas
n = 500  # Sentences on each side
halvings = 10  # Random halvings of the undamaged text, which give each metric's noise
device = "auto"  # auto, cpu, cuda or cuda:N
results = "."  # The record is written to calibration/ in this folder

# %%
from ldlm_core.study import session

session.use_helpers()

from pathlib import Path

from ldlm_core import load_corpus
from ldlm_core.config import listed
from ldlm_core.runtime import storage
from ldlm_core.runtime.device import Compute
from ldlm_core.study import tables
from notebooks.helpers.calibration import calibrate

session.show_progress()
session.read_parameters(globals())
corpus, folder = load_corpus(dataset), Path(results) / "calibration"
storage.ensure_writable(folder, "results")

# %%
scores, record = calibrate(corpus, oracle, listed(judges), n, halvings, Compute.choose(device))
storage.write_text(folder / f"{corpus.name}.csv", scores.round(5).to_csv(index=False))
storage.write_record(folder / f"{corpus.name}.json", record)

# %% [markdown]
# The dose is the share of the sentences that are damaged. `none` is the same sentences, undamaged.

# %%
first = scores[scores["seed"] == 0].fillna({"oracle": ""})
table = first.pivot_table("value", ["damage", "dose"], ["metric", "oracle"], sort=False)
tables.show(table.round(3))
