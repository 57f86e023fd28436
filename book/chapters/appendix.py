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
# This page has the scores of our two *grids*, or planned sets of experiments, and those of the thesis {cite:p}`dolman2023`. Our main
# study is the grid named `answers`, and our pilot study is the one named `laptop`. A run's name links to its samples, and to the command that reproduces it.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import page, published
from book.helpers.chapter import open_study
from book.helpers.names import grid_name

study = open_study(results)

# %% [markdown]
# ## Our grids
#
# A *frozen* decoder is as it was pretrained, and a *tuned* one is fine-tuned on noised latents. MAUVE is computed on GPT-2's features,
# and on those of BERT, which we call the *judge*.

# %% tags=["hide-input"]
columns = ["mauve", "judge_mauve", "perplexity_median", "diversity", "memorisation", "english"]
for (grid, decoder), cells in study.cells.groupby(["grid", "decoder"]):
    n = study.results[study.results["run"].isin(cells["run"])].query("metric == 'mauve'")["n"].max()
    page.table(
        cells.set_index("run").reindex(columns=columns),
        f"The scores in {grid_name(grid)} with the {decoder} decoder, against test text with "
        f"n = {n:,}.",
    )
if unfinished := [cell for cell in study.planned if cell not in study.runs.index]:
    page.notice(f"No record: {', '.join(unfinished)}.")
for run, failure in study.runs.dropna(subset=["grid", "failure"])["failure"].items():
    page.notice(f"{run} is left out of these tables and of every effect: its training {failure}.")

# %% [markdown]
# ### Where they ran

# %% tags=["hide-input"]
where = study.runs.groupby(["grid", "hardware", "computed_in"]).size().rename("cells")
page.table(where.to_frame(), "How many cells, or experiments, of each grid each machine scored.")

# %% [markdown]
# ## The thesis
#
# The two tables below also contain the thesis's Tables 4.1 to 4.5. Its Table 4.6 is with [the inference times](inference.ipynb).

# %% tags=["hide-input"]
thesis = published.cells().set_index(["task", "encoder", "dim", "layers", "lora"])
scores = ["mauve", "mauve_sd", "perplexity", "diversity", "memorisation"]
page.table(thesis[scores], "The thesis's Table A.2, scored with GPT-2 Large.", page.PUBLISHED)
page.table(
    thesis[[*published.MATRIX, "class_alignment"]].dropna(),
    "The thesis's Table A.3: MAUVE between the samples for a requested label (before the slash) "
    "and real text of a class (after it). We compute the last column, the mean MAUVE where the two "
    "agree over the mean where they differ.",
    page.PUBLISHED,
)
