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
# # Limits

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
answers = study.runs.query("grid == 'answers'")
seconds = pd.DataFrame(study.record(f"runs/{run}/result")["timings"] for run in answers.index)
minutes = round(seconds[["training", "sampling", "scoring"]].sum(axis=1).mean() / 60)
assert not answers["lora"].any()

# %% [markdown] tags=["conclusion"]
# ## Of these results
#
# - **Nothing was trained at the thesis's scale.** Our denoisers are about a third to a hundredth of its sizes, and train for a fiftieth
#   of its steps. An effect here says nothing certain about one there.
# - **The grid that was planned to answer its questions is unfinished.** Its {eval}`len(answers)` finished cells took {eval}`minutes`
#   minutes of one core each, once their encoder's latents and tuned decoder were made. Its deep cells have one or two seeds of three, and none of its runs with LoRA has been made.
# - The laptop grid has one training seed for most cells, denoisers too narrow for their latents, and a bound on length that cuts some sentences.
# - **No GPU has been run**, and BART-small has only been timed, with random weights.
# - The runs ran on several virtual machines, whose speed drifts. Times are compared only within one record.
# - The laptop grid's MAUVE by GPT-2, and the scores of the runs in the chapter on the tuned recipe, are from before
#   [spacing was normalised](../manual/scoring.md#spacing). On these corpora that moves MAUVE [very little](seeing.ipynb).

# %% tags=["hide-input"]
runs = study.runs.fillna({"grid": "none"})
finished = runs.groupby("grid").agg(runs=("outdated", "size"), outdated=("outdated", "sum"))
page.table(finished, "Finished runs, and how many were scored before spacing was normalised.")

# %% [markdown]
# ## Of the method
#
# - **The metrics don't read.** None checks that a sentence makes sense, and no person rated the samples.
# - **A tuned decoder or a writer shares the credit.** Its floor shows what it does alone, but not how the parts divide the work.
# - **Whether a label is obeyed is a classifier's view.** It was trained on SST, and errs on real text too.
# - **The text is short, English, and of two narrow kinds.** Nothing here speaks for paragraphs.
#
# ## Of the replication
#
# - The thesis's code was not available. What it leaves unsaid follows the first release of {cite:t}`lovelace2022`.
# - Its LoRA objective is unstated. Ours is built not to collapse, and may be a different experiment.
# - Its tables give means and standard deviations, and not each seed's score. Our tests of its claims rest on those means.
