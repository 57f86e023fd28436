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
# # Editing, control and data-to-text
#
# This notebook measures one trained model on the tasks of the chapters on latent spaces and on pairs. The
# parameter file chooses them: sentiment transfer for `words-yelp`, control on E2E for `words-e2e`, and
# data-to-text for `describe-e2e`. The control tasks need spaCy's `en_core_web_sm`, and Diffusion-LM's
# targets in `$LDLM_DATA_DIR/e2e-control`.
#
# ```
# papermill tasks.ipynb out.ipynb -p settings ../params/words-yelp.yaml -p seed 1 \
#     -p results ../book/results/tasks
# ```

# %% tags=["parameters"]
# Parameters
settings = "../params/words-yelp.yaml"  # The model's file. It is trained if it isn't yet
seed = 0  # The training seed
split = "test"  # Or validation, to choose settings
n = None  # Sentences for each task; None takes its full size
parts = None  # The parts to measure, between commas; None takes all but speed, which needs an idle machine
results = "tasks"  # The folder for the records, one for each part

# %%
from ldlm_core.study import notebook

notebook.read_parameters(globals(), "settings seed split n parts results")
notebook.use_helpers()

from pathlib import Path

from notebooks.helpers.tasks.measure import measure

notebook.show_progress()

# %%
for record in measure(Path(settings), seed, split, n, parts, Path(results)):
    notebook.announce(f"Wrote {record}")
