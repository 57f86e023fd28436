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
# # Does adapting the encoder help?
#
# If the encoder matters, then training it along with the denoiser should help. The thesis tried that
# with [LoRA](model.ipynb), and found no effect.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd
from scipy.stats import binomtest

from book.helpers import page, published
from book.helpers.chapter import open_study

study = open_study(results)

# %% [markdown] tags=["conclusion"]
# **Not in the thesis's tables, where LoRA changes MAUVE on SST by {eval}`study.effect("LoRA", grid="published")`. Our cells
# can only rule out a gain above {eval}`study.effect("LoRA", grid="laptop").high` by GPT-2, and
# {eval}`study.effect("LoRA", "judge_mauve", grid="laptop").high`
# by BERT.**

# %%
page.effects(
    study.effects("LoRA", "mauve", "judge_mauve"), "From a frozen encoder to one with LoRA"
)

# %% [markdown] tags=["conclusion"]
# Only the laptop grid has pairs of runs with and without LoRA, two on each task, and their adapters trained for only 100 steps. **The question stays open.** Seeds of our larger
# models differ much less than those of the small ones, so a few pairs of those could settle it, but they have not been run.
#
# A null result also has two readings: that adapting the encoder doesn't help, or that it didn't happen. The
# thesis doesn't say how the gradient reached its adapters, and [the obvious way destroys the latents](hidden.ipynb).

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert study.effect("LoRA", grid="published").is_within(0.05)
ours = [study.effect("LoRA", metric, grid="laptop") for metric in ("mauve", "judge_mauve")]
assert all(effect.low < 0 < 0.05 < effect.high for effect in ours)
assert not study.cells.query("grid == 'answers'")["lora"].any()

# %% [markdown]
# ## How often LoRA wins
#
# The thesis counts LoRA's wins over 15 pairs of models and five sampling seeds, and treats them as 75
# independent comparisons. They are not: a model that trained well tends to win under all five seeds. So we count pairs.

# %%
twins = published.cells().pivot(index=["task", "encoder", "dim", "layers"], columns="lora")
better = {"mauve": 1, "diversity": 1, "perplexity": -1, "memorisation": -1}
gains = pd.DataFrame({k: sign * (twins[k][1] - twins[k][0]) for k, sign in better.items()})
wins = pd.DataFrame({"pairs won": (gains > 0).sum(), "of": (gains != 0).sum()})
wins["p"] = [binomtest(*row).pvalue for row in wins.to_numpy()]
wins["stated share"] = published.LORA_WIN_RATES
page.table(wins.rename_axis("metric"), "A sign test on the thesis's Table A.2.", page.PUBLISHED)

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (wins["p"] > 0.05).all()

# %% tags=["hide-input"]
main = published.cells().query("encoder == 'bart_base' and dim == 512 and layers == 10")
page.table(
    main.set_index(["task", "lora"])[list(better)], "The thesis's Table 4.2.", page.PUBLISHED
)
