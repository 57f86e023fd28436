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
# # Ten times the corpus, ten times the samples
#
# A training step should cost the same whatever the corpus's size, and sampling should need the same
# memory however many sentences it makes. The corpus here is repeated ten times, with token embeddings
# standing in for the encoder's states. For E2E that takes 19 GB of disk, which is freed at the end.
#
# ```
# papermill scale.ipynb out.ipynb -p record ../book/results/scale.json
# ```

# %% tags=["parameters"]
# Parameters
preset = "laptop"  # Gives the denoiser's size and the batch size
dataset = "e2e"  # The corpus to repeat
encoder = "bart_base"  # Gives the tokenizer and the latent's width
device = "auto"  # auto, cpu, cuda or cuda:N
n = 1000  # Sentences sampled, and then ten times as many
rounds = 7  # Turns that each corpus takes
record = "scale.json"  # Where the figures are written

# %%
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

from ldlm_core import Config
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from notebooks.helpers.benchmark import speed_tables
from notebooks.helpers.benchmark.scale import measure_scale

notebook.show_progress()
notebook.read_parameters(globals(), "preset dataset encoder device n rounds record")
config = Config(preset=preset, dataset=dataset, encoder=encoder, device=device)

# %%
scale = measure_scale(config, n, rounds)
write_record(Path(record), scale)
display.show(speed_tables.scale_table(scale))

# %%
display.show(speed_tables.sampling_memory_table(scale))
