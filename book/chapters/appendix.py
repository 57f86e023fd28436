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
# A run's name leads to its samples, and to the command that makes it again.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import page, published
from book.helpers.chapter import open_study

study = open_study(results)

# %% [markdown]
# ## Our grids

# %% tags=["hide-input"]
columns = ["mauve", "judge_mauve", "perplexity_median", "diversity", "memorisation", "english"]
for (grid, decoder), cells in study.cells.groupby(["grid", "decoder"]):
    n = study.results[study.results["run"].isin(cells["run"])].query("metric == 'mauve'")["n"].max()
    page.table(
        cells.set_index("run").reindex(columns=columns),
        f"The grid {grid}, through the {decoder} decoder. n = {n:,}, against test text.",
    )
if unfinished := [cell for cell in study.planned if cell not in study.runs.index]:
    page.notice(f"No record: {', '.join(unfinished)}.")
for run, failure in study.runs.dropna(subset=["grid", "failure"])["failure"].items():
    page.notice(f"{run} is left out of these tables and of every effect: its training {failure}.")

# %% [markdown]
# ### Where they ran

# %% tags=["hide-input"]
where = study.runs.groupby(["grid", "hardware", "computed_in"]).size().rename("cells")
page.table(where.to_frame(), "The machines that scored the cells.")

# %% [markdown]
# ## The thesis
#
# These hold its Tables 4.1 to 4.5 too. Its Table 4.6 is with [the inference times](inference.ipynb).

# %% tags=["hide-input"]
thesis = published.cells().set_index(["task", "encoder", "dim", "layers", "lora"])
scores = ["mauve", "mauve_sd", "perplexity", "diversity", "memorisation"]
page.table(thesis[scores], "Table A.2, by GPT-2 Large.", page.PUBLISHED)
page.table(
    thesis[[*published.MATRIX, "class_alignment"]].dropna(),
    "Table A.3: MAUVE of a requested label / a real class. The last column is computed from it.",
    page.PUBLISHED,
)
