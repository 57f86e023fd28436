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
# A *cell* is one trained model, defined by its task, its encoder, the size of its denoiser, its training seed, and whether LoRA fine-tunes
# the encoder. The task is a corpus: restaurant descriptions (E2E) or film reviews (SST). A *grid* is a set of cells. There are three: that of
# the thesis that this book rebuilds, our *pilot study*, and our *main study*, which has larger denoisers. The code calls them `published`, `laptop` and `answers`. A badge on every table and
# figure says whether its numbers are published or ours.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study, require
from book.helpers.factorial import coefficients, regression_cells
from ldlm_core import load_results

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# | Study | Cells | Denoisers | Scored by |
# |---|---|---|---|
# | The thesis | The 30 of {cite:t}`dolman2023`, from its tables | 46 to 137 million parameters, 50,000 steps | GPT-2 Large |
# | Pilot | E2E and SST × three encoders × three sizes, with paired runs with and without LoRA, and two more seeds | The thesis's design, 128 to 256 wide, 1,000 steps | GPT-2 and BERT, n = 300 |
# | Main | SST × three encoders × two depths × three seeds, by [a plan fixed beforehand](plan.md) | Our `compact` design, 384 wide, 1,200 steps | GPT-2 and BERT, n = 1,000 |
#
# **Our effects come from the main study, unless we name the pilot study**, which is our only one with E2E. Of the main study's
# {eval}`list(study.planned.values()).count("grid-answers")` planned cells, {eval}`int((study.runs["grid"] == "answers").sum())` have
# finished. Each encoder has three seeds with a two-block denoiser and three with a six-block one, except T5-base, which has one six-block seed. The other cells are
# [partners with LoRA](lora.ipynb) of two-block cells, and the control runs described below.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
finished = regression_cells(study.cells).query("grid == 'answers'")
finished = finished.groupby(["layers", "encoder"])["run"].nunique()
assert len(finished) == 6 and finished[finished != 3].to_dict() == {(6, "t5_base"): 1}

# %% [markdown]
# Our main score is [MAUVE](metrics.ipynb), which says from 0 to 1 how closely n samples resemble real text. We compute it from the features of GPT-2 (the *oracle*)
# and of BERT (the *judge*). We never compare scores across grids, since their oracles and sample sizes differ. We only ask whether the same
# change to the model moves their scores in the same direction.
#
# Each of our cells is scored twice, by decoding the same generated latents with two decoders. The **frozen** decoder is left as it was pretrained, as in the thesis. The **tuned**
# decoder is fine-tuned on imperfect latents, and shows whether a finding survives once the decoder is no longer the weakest part.
#
# ## From records to cells
#
# `load_results` gives a row for every score of every run:

# %%
require(any(study.folder.glob("runs/*/result.json")), "finished run")
scores = load_results(study.folder)
page.table(
    scores[["run", "variant", "metric", "n", "value"]].head(3),
    "The first rows of the scores. The variant says whose text was scored.",
)

# %% [markdown]
# The chapters take their scores from `study.cells`. It has a row for each trained model and decoder, with each metric at its
# largest n, as the mean over sampling seeds. Five samplings of one model measure that model better, but they still count as one model.
#
# ## One regression model
#
# The effects in this book come from one least-squares regression, fitted separately for each grid, task and decoder.
# `doublings` is the base-2 logarithm of the denoiser's size. The main study's cells with LoRA stay out of it, and are
# [compared with their partners](lora.ipynb) instead.

# %%
import statsmodels.formula.api as smf

cells = regression_cells(study.cells).query("task == 'sst' and decoder == 'tuned'")
require(len(cells) > 1, "models of SST with a tuned decoder to compare")
require("mauve" in cells, "run with enough samples for MAUVE")
cells = cells[cells["grid"] == cells["grid"].iloc[0]]  # one grid at a time
lora = " + lora" if cells["lora"].any() else ""  # where the grid has such runs
fit = smf.ols(f"mauve ~ 0 + encoder + doublings{lora}", cells).fit()
page.table(
    coefficients(fit).loc[["doublings"]],
    "The effect on MAUVE of doubling the denoiser, with its 95% interval, on SST with the tuned "
    "decoder.",
)

# %% [markdown]
# An encoder's effect is the difference between two encoders' coefficients. The tasks are fitted separately, because an effect on one
# task vanishes when it is pooled with no effect on the other.
#
# | The 95% interval | We say |
# |---|---|
# | Excludes zero | The effect has that sign |
# | Lies within ±0.05 | There is no effect |
# | Any other | How large an effect is ruled out |
#
# The intervals are somewhat too narrow: cells with the same encoder and task share a tuned decoder, their starting noise and their real
# sentences, and we make no correction for multiple comparisons. We chose the regression model after the pilot study had run, and before the main study did.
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
# Training with another seed gives a different model. The regression above has a residual standard deviation of {eval}`fit.scale**0.5`, so the best of many cells
# overstates how good its settings are. Our headline results are therefore always means.
#
# ## Is it the machine?
#
# The main study ran on several CPUs, some in fp32 and some in bf16, and the decoders were tuned anew on each. Most two-block cells ran in fp32,
# and most six-block cells in bf16. That difference could be mistaken for an effect of depth, so we fit the regression again with a term for it.

# %% tags=["conclusion"]
answers = regression_cells(study.cells).query("grid == 'answers' and decoder == 'tuned'")
answers = answers.assign(bf16=answers["run"].map(study.runs["computed_in"] == "bf16").astype(int))
checks = {
    judge: coefficients(smf.ols(f"{judge} ~ 0 + encoder + doublings + bf16", answers).fit())
    for judge in ("mauve", "judge_mauve")
}
check = pd.concat(checks, names=["metric"]).query("term in ('doublings', 'bf16')")
page.table(check, "The main study's regression with tuned decoders, with a term for bf16.")

# %% [markdown] tags=["conclusion"]
# The numerical precision shows no clear effect. With its term in the regression, doubling the denoiser still adds at most
# {eval}`check.xs("doublings", level="term").high.max()` of MAUVE, which is under our smallest effect of interest.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
precision, depth = (check.xs(term, level="term") for term in ("bf16", "doublings"))
assert (precision["low"] < 0).all() and (precision["high"] > 0).all()
assert (depth["estimate"] > 0).all() and depth["high"].max() < 0.05
assert answers.groupby("layers")["bf16"].mean().round().to_dict() == {2: 0, 6: 1}

# %% [markdown] tags=["conclusion"]
# ## Is it the protocol?
#
# The thesis trains for far longer than we do, and decodes by beam search with four beams. Two control runs each change one of these, on BART with a two-block denoiser.
# The longer run is also scored with no denoiser, by decoding latents drawn from a Gaussian that was fitted to real ones.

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
    protocols,
    'The control runs, which have one training seed each. Rows marked "model" use the tuned '
    'decoder, and "pure noise" gives that decoder noise in place of generated latents.',
)
gains = protocols.sub(usual.mean(), level="variant").xs("model", level="variant").iloc[1:]

# %% [markdown] tags=["conclusion"]
# **Both control runs gain a little with the tuned decoder**: from {eval}`gains[measures[:2]].min(axis=None)` to
# {eval}`gains[measures[:2]].max(axis=None)` of MAUVE, which is far less than the larger encoder's effect. Neither fixes the frozen decoder's low scores. With one
# seed and one encoder, they can't show whether an *effect*, such as the larger encoder's, would change.
#
# Latents from the fitted Gaussian score worse than pure noise, and by BERT's MAUVE both are far below the model. So when the latent has a vector for each token, the trained denoiser is needed.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (gains[measures[:2]] > 0).all(axis=None)
assert all(gains[k].max() < study.effect("larger encoder", k).low / 2 for k in measures[:2])
assert (protocols.xs("frozen_decoder", level="variant")["judge_mauve"] < 0.3).all()
floors = protocols.loc["three times the steps"]
assert all(floors[k]["fitted_gaussian"] < floors[k]["pure_noise"] for k in measures[:2])
assert floors["judge_mauve"]["pure_noise"] < floors["judge_mauve"]["model"] / 2
