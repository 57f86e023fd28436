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
# # How fast can it go?
#
# Each model in the thesis {cite:p}`dolman2023` trained for 16 to 36 hours on a GPU. A study of many models on a laptop needs the
# same arithmetic done with less waste. We compare our code with the *published procedure*, which the thesis follows.

# %% tags=["parameters", "remove-cell"]
# Parameters
results = None  # A results folder; None is LDLM_RESULTS_DIR, or else book/results

# %% tags=["remove-input"]
from ldlm_core.study import notebook

notebook.use_helpers()

import pandas as pd

from book.helpers import page
from book.helpers.chapter import open_study
from notebooks.helpers import displays
from notebooks.helpers.benchmark import speed_tables

study = open_study(results)

# %% tags=["conclusion", "remove-input"]
speed = study.record("speed")
gain, made_by = speed["speedup"], speed["provenance"]
step, whole = speed["sampling_step_per_sentence"], speed["generation"]
tokens = whole["n"] * whole["sampling_steps"] * speed["setting"]["mean_length"]
flops = tokens * step["useful_flops"] / step["mean_length_timed"]
least_seconds = flops / speed["matmul_flops_per_second"]["fp32"]["median"]
ceiling = whole["baseline_seconds_extrapolated"]["median"] / least_seconds

# %% [markdown] tags=["conclusion"]
# **In fp32, a training step is {eval}`f"{gain['train_fp32']:.1f}"` times as fast as the published procedure's, and a sampling step
# {eval}`f"{gain['sample_fp32']:.1f}"` times. With fewer steps and greedy decoding, sentences come
# {eval}`f"{gain['generate']:.0f}"` times as fast.** That is on {eval}`made_by["hardware"]`, which has no matrix units for bf16. On [a fast GPU](#on-a-gpu), only sampling gains much.

# %% [markdown]
# ## Against the published procedure
#
# The baseline is the procedure of {cite:t}`lovelace2022` on our own denoiser of width 512 and 10 layers, with BART-base and the sentence lengths of SST (film reviews). It computes in
# fp32, pads every sentence to 64 tokens, runs the encoder at each training step, and samples in batches of 32 for 250 steps, with 4 beams.
# It keeps our fused attention, which favours the baseline. Our side groups each batch by length, as every preset but `thesis` does. In `benchmark.ipynb` the baseline and our code take turns in one process.

# %% tags=["hide-input"]
speed = study.record("speed")
page.table(
    speed_tables.speedup_table(speed).rename_axis("work"),
    "Our speed-up over the published procedure, as a ratio of median times.",
)
page.table(
    speed_tables.step_table(speed).rename_axis(["work", "side"]),
    "The time and memory of one step. A training step has 64 sentences. The last column is our "
    "throughput as a fraction of torch.mm's, counting only matrix products on non-padding tokens.",
)

# %% [markdown] tags=["conclusion"]
# In fp32 nearly all of the gain comes from avoiding padding, and the remaining work runs near the CPU's limit. From the same noise, our
# latents then differ from the baseline's by under 0.0001. If the denoiser's matrix products ran at `torch.mm`'s full rate, and all else took no
# time, sentences would come {eval}`f"{ceiling:.0f}"` times as fast. A larger gain needs fewer steps, or bf16.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert made_by["precision"] == "fp32"
assert speed["share_of_matmul_rate"]["fp32"]["sample"] > 0.6
assert speed["sampling_step_per_sentence"]["largest_difference"]["fp32"] < 1e-4

# %% [markdown]
# | Change | Why it helps |
# |---|---|
# | A batch holds sentences of nearly one length | Most of the baseline's tokens are padding |
# | Latents encoded once, into a shared cache | No encoder in a training step |
# | One timestep for a whole sampling batch | Time conditioning is computed once a step |
# | bf16 where the hardware computes in it | Weights are cast once for inference; training autocasts |
# | Linear layers in fp32 run through the oneDNN library on AMD CPUs with AVX-512 | PyTorch's default library, MKL, was slower on one AMD CPU, and faster on one without AVX-512. We infer that AVX-512 makes the difference |
# | On a CPU, dropout outside attention draws 16 random bits for each unit | The random numbers cost less |
# | In decoding, a sentence leaves its batch when it ends | No work is spent on finished sentences |
#
# `torch.compile` is not used. On a CPU a step is nearly all matrix products, which compiling leaves as they are, and each new batch shape
# risks compiling again.
#
# ## On a GPU
#
# `make check-gpu` times the same two steps, with random weights and with sentence lengths like SST's. These are version 0.1's times, with batches grouped by length
# and one kernel launched after another. Replaying a step as [a CUDA graph](../manual/gpu.md#cuda-graphs) has not been timed.

# %% tags=["hide-input"]
gpu = study.record("gpu")
page.table(
    speed_tables.step_table(gpu).rename_axis(["work", "side"]),
    f"The time and memory of one step on the {gpu['provenance']['hardware']}.",
)

# %% tags=["conclusion", "remove-input"]
training, sampling = (
    {side: own["median"] for side, own in gpu[work]["seconds"].items()}
    for work in ("training_step", "sampling_step_per_sentence")
)

# %% [markdown] tags=["conclusion"]
# In bf16, the default there, a sampling step is {eval}`f"{sampling['baseline'] / sampling['bf16']:.1f}"` times as fast as the published procedure's. **A training step is a little
# slower than the published procedure's in bf16, and a little faster in fp32.** A batch of 64 sentences is probably too small to keep this card busy, so that casting to bf16 only adds kernel launches.
# At these rates, training and sampling one of the thesis's models would take {eval}`f"{gpu['cell_hours']['bf16']:.1f}"` hours, before decoding and scoring.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
assert gpu["agrees_with_the_cpu"] and gpu["provenance"]["precision"] == "bf16"
assert training["fp32"] < training["baseline"] < training["bf16"]

# %% [markdown]
# ## Encoding, decoding and scoring
#
# These stages don't depend on the denoiser's size, so with a small denoiser they take much of a run's time.

# %% tags=["hide-input"]
page.table(
    speed_tables.text_stage_table(speed),
    "Each stage, timed once on real SST sentences, beside a standard library that computes the "
    "same result in fp32.",
)

# %% [markdown]
# Most of decoding's time is in matrix products. Each token needs all of the decoder's weights, and a batch has few sentences to share
# that cost, so memory bandwidth is the limit, and not arithmetic.
#
# ## Fewer steps
#
# The denoiser's time grows in proportion to the number of steps, and the code of Lovelace et al. takes 250 of the thesis's 1,000 timesteps. Unlike the savings
# above, taking fewer changes the text.

# %% tags=["hide-input"]
curve = study.record("sampling_steps")
page.figure(
    displays.quality_against_steps(curve),
    "Text quality against the number of sampling steps, for the laptop preset's model of E2E "
    "(restaurant descriptions). Bars are the s.d. over sets of samples.",
)

# %% [markdown] tags=["conclusion"]
# MAUVE, a score of how closely samples resemble real text, is flat from 10 steps on, but it misleads here. A perplexity far below real text's means that the decoder, given a vague
# latent, has fallen back on commonplace English. Going from 5 steps to 25 closes only about a third of that gap in perplexity. Beam search gains nothing
# measurable, so the `laptop` preset, which has to be quick, takes 25 steps and decodes greedily. This is one small model on one corpus, so the `thesis` preset keeps 250 steps and four beams.

# %% tags=["conclusion", "hide-input"]
# What the text above claims
points = pd.DataFrame(curve["points"]).set_index(["decoding", "sampling_steps"])
level = points.mauve[[("greedy", 10), ("greedy", 25), ("greedy", 250), ("beam", 25)]]
assert level.max() - level.min() < 0.02
assert points.perplexity_median["greedy", 10] < 0.8 * points.perplexity_median["greedy", 25]
few, usual = (points.perplexity_median["greedy", steps] for steps in (5, 25))
assert 0.3 < (usual - few) / (curve["reference"]["perplexity_median"] - few) < 0.4

# %% [markdown]
# ## A larger corpus
#
# To test how time and memory grow, `scale.ipynb` repeats E2E ten times, with token embeddings in place of the encoder's states. The cache of latents is memory-mapped, and a step reads only
# its own sentences. In sampling, each batch is decoded before the next is sampled.

# %% tags=["hide-input"]
scale = study.record("scale")
page.table(
    speed_tables.scale_table(scale).rename_axis("corpus"),
    "The cost of training the laptop preset's denoiser, by the size of the corpus.",
)
page.table(
    speed_tables.sampling_memory_table(scale).rename_axis("samples"),
    "The memory that sampling needs, by the number of samples.",
)
