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
# # What recoverability depends on
#
# Subramani, Bowman and Cho (2019) froze LSTM language models, and found that a sentence is easier to
# recover with a larger $z$, a larger or better-trained model, and fewer tokens. This notebook runs
# such studies, on LSTMs that it trains or on a pretrained transformer. Finished cells and models are
# kept, so repeating the command resumes it.
#
# ```
# papermill recovery_sweep.ipynb out.ipynb -f ../params/recovery-lstm.yaml -p only lstm-dimension
# ```

# %% tags=["parameters"]
# Parameters
base = None  # Settings that every study starts from
cells = None  # Each study's name, and its changes
studies = {"example": {"vary": {"dimension": [64, 256]}}}  # Another name for cells
shared = {"model": "lstm", "width": 64, "sentences": 16, "tokens": [1, 12]}  # Another name for base
only = ""  # Names of the studies to run, between commas; empty runs all
device = "auto"  # auto, cpu, cuda or cuda:N
records = "recovery"  # The folder that each study's record is written to

# %%
# %matplotlib inline
from ldlm_core.study import notebook

notebook.use_helpers()

from pathlib import Path

from ldlm_core.models.device import Compute
from ldlm_core.study import display
from notebooks.helpers.recovery import report
from notebooks.helpers.recovery.sweep import Sweep, plan

notebook.show_progress()
notebook.read_parameters(globals(), "base cells studies shared only device records")
sweep = Sweep(
    plan(shared if base is None else base, studies if cells is None else cells, only),
    Compute.choose(device),
)

# %% [markdown]
# ## The studies
#
# A cell recovers held-out sentences under one setting. The 95% intervals are over sentences: a
# bootstrap for exact match, and Wilson's for the count of sentences recovered whole. The *effective
# dimension* is the smallest size of $z$ that reaches a given exact match.

# %%
measured = []
for study in sweep.studies:
    results = sweep.run(study, Path(str(records)))
    measured.append(results)
    display.show(report.recoverability_figure(results))
    display.show(report.study_table(results))
    display.show(report.effective_dimension_table(results))
    notebook.announce(report.study_table(results).to_string())

# %% [markdown]
# ## Randomness
#
# For each study that varies only a seed, this table gives the mean and standard deviation over its repeats.

# %%
display.show(report.randomness_table(*measured))

# %% [markdown]
# ## The language models
#
# These are the LSTMs that the studies used. Perplexity is per token, with no $z$, on validation text of
# the corpora that the model was trained on.

# %%
display.show(report.language_model_table(*measured))
