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
# # Quality against sampling steps
#
# Sampling time grows in step with the number of DDIM steps, so the default should be the fewest that
# cost no quality. This notebook samples one trained model at several step counts and with each way of
# decoding, and scores the text against the **validation** split. It trains the model if need be.
#
# ```
# papermill sampling_steps.ipynb out.ipynb -p record ../book/results/sampling_steps.json
# ```

# %% tags=["parameters"]
# Parameters
preset = "laptop"  # The model to sample from
dataset = "e2e"  # Its corpus
encoder = "bart_base"  # Its encoder
oracle = "gpt2"  # Behind MAUVE and perplexity
device = "auto"  # auto, cpu, cuda or cuda:N
n = 250  # Sentences at each point
step_counts = [5, 10, 25, 50, 250]  # Each is decoded greedily
decoding_steps = 25  # Where beam search and nucleus sampling are tried too
record = "sampling_steps.json"  # Where the figures are written

# %%
# %matplotlib inline
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

from ldlm_core import Config
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from ldlm_core.study.experiment.pipeline import Experiment
from notebooks.helpers import displays
from notebooks.helpers.benchmark import speed_tables
from notebooks.helpers.benchmark.curve import measure_curve

notebook.show_progress()
notebook.read_parameters(
    globals(), "preset dataset encoder oracle device n step_counts decoding_steps record"
)
experiment = Experiment(
    Config(preset=preset, dataset=dataset, encoder=encoder, oracle=oracle, device=device)
)

# %%
settings = [(steps, "greedy") for steps in step_counts]
settings += [(decoding_steps, "beam"), (decoding_steps, "nucleus")]
curve = measure_curve(experiment, settings, n)
write_record(Path(record), curve)

# %% [markdown]
# Every point uses the same seed, and so the same lengths. MAUVE's bars are the s.d. over five draws of
# real text and clustering seeds; the median perplexity's are a bootstrap s.d. A perplexity below real
# text's is no merit: a decoder that gets little from its latent falls back on commonplace phrases.

# %%
displays.quality_against_steps(curve)

# %%
display.show(speed_tables.curve_table(curve))
