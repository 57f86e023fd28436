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
# # Inspect samples
#
# Choose **Run ▸ Run All Cells**. **Browse** reads stored samples: the project's own, and those of your
# runs. **Generate** needs a trained model, and samples again whenever you change a control.

# %% tags=["parameters"]
# Parameters
run = None  # A run folder to open first; every run in the runs folder is listed too
results = None  # A folder of collected records, in place of the project's own
device = "auto"  # auto, cpu, cuda or cuda:N
trust_code = False  # Let a run import its plugins, which runs their code

# %%
from ldlm_core import Config
from ldlm_core.study import notebook
from ldlm_core.study.explorer import Explorer
from ldlm_core.study.explorer.sources import find_sources

notebook.read_parameters(globals(), "run results device trust_code")
is_trusted = str(trust_code).lower() == "true"  # `papermill -p` passes true and false as text
Explorer(find_sources(run, results, Config(device=device).device, is_trusted))
