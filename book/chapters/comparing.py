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
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study, require
from book.helpers.factorial import coefficients
from ldlm_core import load_results

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# | Grid | Cells | Denoisers | Scored by |
# |---|---|---|---|
# | published | The 30 of {cite:t}`dolman2023`, from its tables | 46 to 137 million parameters, 50,000 steps | GPT-2 Large |
# | laptop | E2E and SST × three encoders × three sizes, with paired LoRA runs and two more seeds | The same design, 128 to 256 wide, 1,000 steps | GPT-2 and BERT, n = 300 |
# | answers | SST × three encoders × two depths × three seeds, by [a plan fixed beforehand](plan.md) | Compact, 384 wide, 1,200 steps | GPT-2 and BERT, n = 1,000 |
#
# **An effect of ours is the answers grid's, unless we name the laptop grid**, which alone has E2E and LoRA. Of the answers grid's
# {eval}`list(study.planned.values()).count("grid-answers")` planned cells, {eval}`int((study.runs["grid"] == "answers").sum())` have
# finished: three seeds of each encoder with two blocks, one or two with six, and the controls.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
finished = study.cells.query("grid == 'answers'").groupby(["layers", "encoder"])["run"].nunique()
assert finished[2].tolist() == [3, 3, 3] and finished[6].between(1, 2).sum() == 3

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
require(any(study.folder.glob("runs/*/result.json")), "finished run")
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
require(len(cells) > 1, "models of SST with a tuned decoder to compare")
require("mauve" in cells, "run with enough samples for MAUVE")
cells = cells[cells["grid"] == cells["grid"].iloc[0]]  # one grid at a time
lora = " + lora" if cells["lora"].any() else ""  # where the grid has such runs
fit = smf.ols(f"mauve ~ 0 + encoder + doublings{lora}", cells).fit()
page.table(
    coefficients(fit).loc[["doublings"]],
    "One coefficient, with its 95% interval: SST, through the tuned decoder.",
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
# sentences, and no allowance is made for testing many effects. The model was chosen after the laptop grid had run, and before the answers grid.
#
# ## How much is noise?

# %%
same = ["grid", "task", "encoder", "dim", "layers", "lora", "decoder"]
seeds = study.cells[study.cells.duplicated(same, keep=False)]
page.table(
    seeds.set_index(["grid", "run", "decoder"]).filter(["mauve", "judge_mauve", "label_agreement"]),
    "Cells that differ only in their training seed.",
)

# %% [markdown] tags=["conclusion"]
# Training again gives another model. This regression's residual s.d. is {eval}`fit.scale**0.5`, so the best of many cells
# flatters its settings. A headline here is always a mean.
#
# ## Is it the machine?
#
# The answers grid's first two shallow seeds ran in fp32. The third, and the deep cells, ran in bf16 on other CPUs, which also tuned their own
# decoders. That could pass for an effect of depth, so we fit again with a term for it.

# %% tags=["conclusion"]
answers = study.cells.query("grid == 'answers' and decoder == 'tuned'")
answers = answers.assign(bf16=answers["run"].map(study.runs["computed_in"] == "bf16").astype(int))
checks = {
    judge: coefficients(smf.ols(f"{judge} ~ 0 + encoder + doublings + bf16", answers).fit())
    for judge in ("mauve", "judge_mauve")
}
check = pd.concat(checks, names=["metric"]).query("term in ('doublings', 'bf16')")
page.table(check, "The answers grid through tuned decoders, with a term for bf16.")

# %% [markdown] tags=["conclusion"]
# The precision shows no clear effect. With its term, a doubling adds a little more, and at most
# {eval}`check.xs("doublings", level="term").high.max()`. So the denoiser's gain is small either way, but may just pass our margin.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
precision, depth = (check.xs(term, level="term") for term in ("bf16", "doublings"))
assert (precision["low"] < 0).all() and (precision["high"] > 0).all()
assert (depth["estimate"] > 0).all() and 0.05 < depth["high"].max() < 0.07
assert depth["estimate"]["mauve"] > study.effect("doubled denoiser").estimate
assert list(answers["bf16"]) == list((answers["layers"] == 6) | (answers["training_seed"] == 2))

# %% [markdown] tags=["conclusion"]
# ## Is it the protocol?
#
# The thesis trains for far longer than we do, and decodes with four beams. Two controls change one of these each, on BART with two blocks.
# The first also puts a fitted Gaussian in the denoiser's place.

# %% tags=["conclusion"]
measures = ["mauve", "judge_mauve", "label_agreement"]
usual = study.scores.filter(like="sst-bart_base-384x2-seed", axis=0)[measures].groupby("variant")
protocols = pd.concat(
    {
        "as in the grid, mean of three seeds": usual.mean(),
        "three times the steps": study.scores.loc["control-steps", measures],
        "four beams": study.scores.loc["control-beam", measures],
    },
    names=["protocol"],
).drop("reference", level="variant")
page.table(
    protocols, "The controls, which have one training seed each. The model has the tuned decoder."
)
gains = protocols.sub(usual.mean(), level="variant").xs("model", level="variant").iloc[1:]

# %% [markdown] tags=["conclusion"]
# **Both controls gain a little through the tuned decoder**: from {eval}`gains[measures[:2]].min(axis=None)` to
# {eval}`gains[measures[:2]].max(axis=None)` of MAUVE, which is far less than the larger encoder's effect. Neither mends the frozen decoder. With one
# seed and one encoder, they can't show whether an *effect* would change.
#
# The fitted Gaussian does worse than pure noise, and by BERT both are far below the model. With a latent for each token, the trained denoiser earns its place.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (gains[measures[:2]] > 0).all(axis=None)
assert all(gains[k].max() < study.effect("larger encoder", k).low / 2 for k in measures[:2])
assert (protocols.xs("frozen_decoder", level="variant")["judge_mauve"] < 0.3).all()
floors = protocols.loc["three times the steps"]
assert all(floors[k]["fitted_gaussian"] < floors[k]["pure_noise"] for k in measures[:2])
assert floors["judge_mauve"]["pure_noise"] < floors["judge_mauve"]["model"] / 2
