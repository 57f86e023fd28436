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
# # How we compare
#
# A *cell* is one trained model: a task, an encoder, a size of denoiser, LoRA or none, and a training seed. A *grid* is a
# set of cells. Every table and figure is badged with its source.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import session

session.use_helpers()

from book.helpers import page
from book.helpers.chapter import open_study
from book.helpers.factorial import coefficients
from ldlm_core import load_results

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# | Grid | Cells | Denoisers | Scored by |
# |---|---|---|---|
# | published | The 30 of {cite:t}`dolman2023`, from its tables | 46 to 137 million parameters, 50,000 steps | GPT-2 Large |
# | laptop | E2E and SST × three encoders × three sizes, with LoRA twins and two more seeds | The same design, 128 to 256 wide, 1,000 steps | GPT-2 and BERT, n = 300 |
# | answers | SST × three encoders × two depths × three seeds, by [a plan fixed beforehand](plan.md) | Compact, 384 wide, 1,200 steps | GPT-2 and BERT, n = 1,000 |
#
# **An effect of ours is the laptop grid's, unless we name the answers grid.** Of that grid's
# {eval}`list(study.planned.values()).count("grid-answers")` planned cells, {eval}`int((study.runs["grid"] == "answers").sum())` have
# finished. All have two blocks and no LoRA, so they test only the choice of encoder. Only one has a twin with another seed, so their
# intervals rest on one degree of freedom, and some run off the plots. They settle nothing yet, and leave the plan as it is.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
finished = study.cells.query("grid == 'answers'")
assert (finished["layers"] == 2).all() and not finished["lora"].any()
assert finished["run"].nunique() - finished["encoder"].nunique() == 1

# %% [markdown]
# The grids' scores are never set against each other, since their oracles and sample sizes differ. What can be compared is
# whether the same change moves them the same way.
#
# Each cell of ours is scored twice from the same latents. The **frozen** decoder is the thesis's method. The **tuned**
# decoder shows whether a finding survives once the decoder is no longer the weakest part.
#
# ## From records to cells
#
# `load_results` gives a row for every score of every run:

# %%
scores = load_results(study.folder)
page.table(scores[["run", "variant", "metric", "n", "value"]].head(3), "The first rows.")

# %% [markdown]
# The chapters take them from `study.cells`. It has a row for each trained model and decoder, with each metric at its
# largest n, as the mean over sampling seeds. Sampling one model five times tells more about that model, but makes no new ones.
#
# ## One regression model
#
# Every effect in this book comes from one least-squares regression, fitted to each grid, task and decoder apart.
# `doublings` is the base-2 logarithm of the denoiser's size.

# %%
import statsmodels.formula.api as smf

cells = study.cells.query("task == 'sst' and decoder == 'tuned'")
cells = cells[cells["grid"] == cells["grid"].mode()[0]]
fit = smf.ols("mauve ~ 0 + encoder + doublings + lora", cells).fit()
page.table(
    coefficients(fit).loc[["doublings", "lora"]],
    "Two coefficients, with their 95% intervals: SST, through the tuned decoder.",
)

# %% [markdown]
# An encoder's effect is the difference between two encoders' coefficients. The tasks are kept apart because an effect on one
# vanishes when it is pooled with none on the other.
#
# | The 95% interval | We say |
# |---|---|
# | Excludes zero | The effect has that sign |
# | Lies within ±0.05 | There is no effect |
# | Any other | How large an effect is ruled out |
#
# The intervals are somewhat too narrow: cells with one encoder and task share a tuned decoder, their starting noise and their real
# sentences, and no allowance is made for testing many effects. The model was chosen after the laptop grid had run.
#
# ## How much is noise?

# %%
same = ["grid", "task", "encoder", "dim", "layers", "lora", "decoder"]
seeds = study.cells[study.cells.duplicated(same, keep=False)]
page.table(
    seeds.set_index(["run", "decoder"]).filter(["mauve", "judge_mauve", "label_agreement"]),
    "Cells that differ only in their training seed.",
)

# %% [markdown] tags=["conclusion"]
# Training again gives another model. The regression's residual s.d. is {eval}`fit.scale**0.5`, so the best of many cells
# flatters its settings. A headline here is always a mean.
