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
# # What an encoder's latents can take
#
# A denoiser's output is never exact, and a narrow denoiser can't reach every direction of a wide
# latent. This notebook asks how much of either a pretrained decoder forgives. It trains nothing, so it
# is the first thing to run on a new encoder. Given a `run` that fine-tuned its encoder, it diagnoses that
# encoder, still with the pretrained decoder, and says how far fine-tuning moved the latents.
#
# ```
# papermill latent_diagnostics.ipynb out.ipynb -p encoder t5_small
# ```

# %% tags=["parameters"]
# Parameters
encoder = "bart_base"  # As in run_experiment
dataset = "sst"  # As in run_experiment
run = None  # A run folder with lora or unfreeze_layers, in place of encoder and dataset
device = "auto"  # auto, cpu, cuda or cuda:N
n = 200  # Validation sentences
noise_levels = [0.25, 0.5, 0.75, 1.0, 1.5]  # In units of the latents' spread
component_counts = [384, 256, 128, 64]  # Principal components to keep
record = "latent_diagnostics.json"  # Where the figures are written

# %%
# %matplotlib inline
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

from ldlm_core import Config, load_run
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from notebooks.helpers import displays
from notebooks.helpers.diagnostics import Diagnostics

notebook.show_progress()
notebook.read_parameters(
    globals(), "encoder dataset run device n noise_levels component_counts record"
)
config = Config(encoder=encoder, dataset=dataset, device=device)
diagnostics = Diagnostics(config, load_run(run, device=device) if run else None)

# %% [markdown]
# ## Clean latents
#
# BART was trained to restore its input. T5 was trained on tasks, translation among them, and with no
# task named it picks one.

# %%
display.show(display.reconstruction_table(diagnostics.corpus, diagnostics.reconstruct, n=10))

# %% [markdown]
# ## Damaged latents
#
# Each latent gets Gaussian noise, or is projected on the first principal components of the training
# text's latents, and is decoded greedily. Bands are 95% Wilson intervals.

# %%
measured = diagnostics.measure(n, noise_levels, component_counts)
write_record(Path(record), measured)
displays.round_trips_under_damage(measured)

# %%
print(f"Real text that is taken for another language: {measured['real_text_not_english']:.1%}")
if run:
    print(f"Fine-tuning moved the latents by {measured['latent_shift']:.2f} of their s.d.")
display.show(displays.diagnostics_table(measured))
notebook.announce(displays.diagnostics_table(measured).to_string())
