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
# # Time a grid's models
#
# In each of several rounds, every cell but the controls writes n sentences of fixed lengths. No cell needs to be trained. Run this
# on one device, with nothing else running. A pass that is stopped goes on when the command is repeated.
#
# ```
# papermill inference_times.ipynb out.ipynb -p grid ../params/grid-thesis.yaml -p n 4 -p repeats 2 -p results ../book/results
# ```

# %% tags=["parameters"]
# Parameters
grid = "../params/grid-laptop.yaml"  # The grid's file
results = None  # The results folder that the grid wrote; None is the grid's default
n = 50  # Sentences in each timing; the thesis has 1000
repeats = 3  # Timings of each cell
trained = None  # Run folders, between commas, to time with and without their trained weights
trajectories = 3  # Sentences of each finished cell to keep step by step, for the book's player
device = "auto"  # auto, cpu, cuda or cuda:N

# %%
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers.study import Study
from ldlm_core import storage
from ldlm_core.study import display
from ldlm_core.study.config import listed
from ldlm_core.study.grid.plan import read_grid
from notebooks.helpers import inference

notebook.show_progress()
notebook.read_parameters(globals(), "grid results n repeats trained trajectories device")
study = Study(results or storage.default_results_dir())
planned = read_grid(grid)

# %%
inference.time_grid(planned, study.folder, n, repeats, device)
if trained:
    inference.time_trained(listed(trained), study.folder, n, repeats, device)
for timing in study.records("inference").values():
    display.show(pd.DataFrame({name: own["seconds"] for name, own in timing["cells"].items()}).T)

# %% [markdown]
# For each finished cell whose run folder is here, a few sentences are decoded at every step. This isn't timed.

# %%
inference.trace_cells(planned, study.folder, trajectories, device)
