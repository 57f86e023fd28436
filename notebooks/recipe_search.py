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
# # Searching for a recipe
#
# Each trial changes a few settings of one base model, writes n sentences, and is scored against
# validation text. Test text is never read. Trials that differ only in sampling share their training,
# and one that has a record is not run again.
#
# ```
# papermill recipe_search.ipynb out.ipynb -f ../params/recipe-flow-e2e.yaml
# ```

# %% tags=["parameters"]
# Parameters
base = {"preset": "smoke", "dataset": "demo"}  # Settings that all trials start from
cells = None  # Each trial's name, and its changes
trials = {"base": {}}  # Another name for cells
only = None  # Names of the trials to run, separated by spaces; None runs all
n = 500  # Sentences that a trial is scored on
unused = False  # Score against the training text that train_limit leaves out, as suits E2E
records = "recipe"  # Folder for the trials' records

# %%
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

from ldlm_core import Config
from ldlm_core.study import display
from ldlm_core.study.sweeps import flatten, read_sweep
from notebooks.helpers import recipe

notebook.show_progress()
notebook.read_parameters(globals(), "base cells trials only n unused records")

# %% [markdown]
# Beside settings, a trial may say what to `score`: `labelled` sentences, an equal share for each
# label; the decoder's `pure_noise` floor; the model's latents as read by the `frozen_decoder`, or each
# vector as its `nearest_token`; `real` training text, the ceiling; the `round_trip` of real sentences through
# the encoder and the trained model's decoder; or the `baseline_loss`
# of a language model fine-tuned for `steps` steps.

# %%
cells = trials if cells is None else cells
recipe.search(Config(**base), flatten(read_sweep({}, cells, only)), n, Path(records), unused)

# %% [markdown]
# MAUVE is the mean ± s.d. over five draws of validation text. That s.d. leaves out the training and
# sampling seeds, so it is the least by which two trials may differ by chance.

# %%
display.show(recipe.trial_table(Path(records), list(flatten(read_sweep({}, cells)))))
