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
# # All results
#
# This page has the scores of each *grid*, or planned set of experiments, on the model of the thesis {cite:p}`dolman2023`. [Our main
# study](questions.ipynb) is the grid named `answers`, and the pilot study in [the replication](replication.ipynb) is the one named `laptop`. A run's name links to its samples, and to the command that reproduces it.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study
from book.helpers.names import grid_name

study = open_study(results)

# %% [markdown]
# A *frozen* decoder is as it was pretrained, and a *tuned* one is fine-tuned on noised latents. MAUVE is computed on GPT-2's features,
# and on those of BERT, which we call the *judge*. A *floor* is the score of what the same decoder writes from pure noise.

# %% tags=["hide-input"]
columns = ["mauve", "mauve_floor", "judge_mauve", "judge_mauve_floor"]
columns += ["perplexity_median", "diversity", "english"]
for (grid, decoder), cells in study.cells.groupby(["grid", "decoder"]):
    n = study.results[study.results["run"].isin(cells["run"])].query("metric == 'mauve'")["n"].max()
    page.table(
        cells.set_index("run").reindex(columns=columns).dropna(axis=1, how="all"),
        f"The scores in {grid_name(grid)} with the {decoder} decoder, against test text with "
        f"n = {n:,}.",
        decoder=decoder,
    )
unfinished = pd.Series(study.planned).drop(study.runs.index, errors="ignore")
for grid, cells in unfinished.groupby(unfinished):
    page.notice(f"No record: {len(cells)} planned cells of {grid}, such as {cells.index[0]}.")
for run, failure in study.runs.dropna(subset=["grid", "failure"])["failure"].items():
    page.notice(f"{run} is left out of these tables and of every effect: its training {failure}.")

# %% [markdown]
# ## Where they ran

# %% tags=["hide-input"]
where = study.runs.groupby(["grid", "hardware", "computed_in"]).size().rename("cells")
page.table(where.to_frame(), "How many cells, or experiments, of each grid each machine scored.")
