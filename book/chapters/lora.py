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
# If the encoder matters, then training it along with the denoiser should help. The thesis {cite:p}`dolman2023` tried that
# with [LoRA](model.ipynb), which trains small added matrices, and found no effect. We measure the effect as a change in MAUVE, a score
# from 0 to 1 for how closely samples resemble real text.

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
# **It doesn't help in the thesis's tables, where LoRA changes MAUVE on SST (film reviews) by {eval}`study.effect("LoRA", grid="published")`. Our own runs
# can only rule out a gain above {eval}`study.effect("LoRA", grid="laptop").high` in MAUVE on GPT-2's features, and above
# {eval}`study.effect("LoRA", "judge_mauve", grid="laptop").high`
# on those of BERT, which we call the *judge*.**

# %%
page.effects(
    study.effects("LoRA", "mauve", "judge_mauve"),
    "The change in MAUVE when the encoder is trained with LoRA, instead of staying frozen",
)

# %% [markdown] tags=["conclusion"]
# Only the *laptop grid*, our set of small models, has paired runs with and without LoRA. It has two pairs on each corpus, and their adapters trained for only 100 steps.
# **The question stays open.** Our larger models vary much less between training seeds than the small ones do, so a few pairs of larger
# models could settle it, but they have not been run.
#
# A null result also has two explanations: adapting the encoder doesn't help, or the encoder never adapted. The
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
# independent comparisons. They are not independent, because a model that trained well tends to win under all five seeds. So we count each pair once.

# %%
twins = published.cells().pivot(index=["task", "encoder", "dim", "layers"], columns="lora")
better = {"mauve": 1, "diversity": 1, "perplexity": -1, "memorisation": -1}
gains = pd.DataFrame({k: sign * (twins[k][1] - twins[k][0]) for k, sign in better.items()})
wins = pd.DataFrame({"pairs won": (gains > 0).sum(), "of": (gains != 0).sum()})
wins["p"] = [binomtest(*row).pvalue for row in wins.to_numpy()]
wins["win rate in the thesis"] = published.LORA_WIN_RATES
page.table(
    wins.rename_axis("metric"),
    "How many pairs of models LoRA wins in the thesis's Table A.2, with a sign test's p-value.",
    page.PUBLISHED,
)

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert (wins["p"] > 0.05).all()

# %% tags=["hide-input"]
main = published.cells().query("encoder == 'bart_base' and dim == 512 and layers == 10")
page.table(
    main.set_index(["task", "lora"])[list(better)],
    "The thesis's Table 4.2: BART-base with and without LoRA, under a denoiser of width 512 and "
    "10 layers.",
    page.PUBLISHED,
)
