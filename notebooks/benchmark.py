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
# # Speed against the published procedure
#
# The baseline is the procedure of Lovelace et al. (2022) on the same denoiser: fp32, every sentence
# padded to 64 tokens, the encoder run at each training step, and sampling in batches of 32 for 250 steps,
# with 4 beams. The two take turns in one process. Run nothing else meanwhile.
#
# ```
# papermill benchmark.ipynb out.ipynb -p n 200 -p rounds 3 -p record ../book/results/speed.json
# ```

# %% tags=["parameters"]
# Parameters
preset = "thesis"  # Gives the denoiser's size and the batch size
dataset = "sst"  # Gives the sentence lengths
encoder = "bart_base"  # As in run_experiment
batch_order = "by_length"  # Of our side; the thesis preset's own is random
oracle = "gpt2"  # For the time that scoring takes
device = "auto"  # auto, cpu, cuda or cuda:N
precision = "auto"  # Measured beside fp32
n = 1000  # Sentences generated from noise to text
rounds = 5  # Turns that each side takes
record = "speed.json"  # Where the figures are written

# %%
from pathlib import Path

from ldlm_core.study import notebook

notebook.use_helpers()

from ldlm_core import Config
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from notebooks.helpers.benchmark import speed_tables
from notebooks.helpers.benchmark.speed import measure_speed

notebook.show_progress()
notebook.read_parameters(
    globals(), "preset dataset encoder batch_order oracle device precision n rounds record"
)
config = Config(
    preset=preset,
    dataset=dataset,
    encoder=encoder,
    batch_order=batch_order,
    oracle=oracle,
    device=device,
    precision=precision,
)

# %%
speed = measure_speed(config, n, rounds)
write_record(Path(record), speed)
print(speed["provenance"]["hardware"], speed["setting"])

# %% [markdown]
# ## Speed-ups
#
# Ratios of median times. The baseline would need hours for 1,000 sentences on a CPU, so that time is
# extrapolated from a few of its steps and decoded batches. Ours is run whole.

# %%
display.show(speed_tables.speedup_table(speed))
notebook.announce(speed_tables.speedup_table(speed).to_string())

# %% [markdown]
# ## One step
#
# The share counts the matrix products on real tokens only, against a large `torch.mm` in the same
# precision. Working memory leaves out the weights and the optimiser's state.

# %%
display.show(speed_tables.step_table(speed))
print("Largest difference from the baseline's latents:")
print(speed["sampling_step_per_sentence"]["largest_difference"])

# %% [markdown]
# ## Encoding, decoding and scoring
#
# These don't depend on the denoiser's size, so with a small one they take much of a run's time.

# %%
display.show(speed_tables.text_stage_table(speed))
