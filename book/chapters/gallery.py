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
# # Samples

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import browser
from book.helpers.chapter import open_study

study = open_study(results)

# %% [markdown]
# ## A sentence comes out of noise
#
# Sampling starts from pure noise. At every step the denoiser estimates the clean *latent*, the vectors that stand for the sentence. Here
# each estimate is decoded into text, whereas ordinary sampling decodes only the last. Words that are new since the step before are marked.

# %% tags=["remove-input"]
browser.player(study)

# %% [markdown]
# ## The gallery
#
# These are the first sentences of every run, for each label and each *variant* (the model itself, or a baseline or control), and none was picked. Choose a run to see the command
# that reproduces it. What the models say of any place or person is invented. For every sample, and to generate your
# own, use [the explorer](../manual/control.md#the-explorer).

# %% tags=["remove-input"]
browser.gallery(study)
