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
# # A schedule, a denoiser and a metric of your own
#
# Each is a *plugin*: it goes in a file outside the package, and a setting names it as `module:name`. That
# works alike from Python, from papermill and in a grid. A run's folder is named by a hash of its settings
# and of its plugins' source, so editing a plugin starts a new run. This notebook writes three plugins into
# its working folder, and runs an experiment with them.

# %% tags=["parameters"]
# Parameters
dataset = "demo"  # The corpus: e2e, sst, demo, or your file or folder
encoder = "bart_base"  # The pretrained encoder-decoder whose latents are diffused
oracle = "distilgpt2"  # The causal language model that scores the samples
steps = 300  # Optimiser steps

# %% [markdown]
# ## A schedule
#
# A noise schedule takes 1,000 timesteps between 0 and 1, and returns $\alpha_t$ for each: the fraction of a
# noisy latent's variance that is signal.

# %%
# %%writefile my_schedule.py
import torch


def sigmoid(t):
    """The log signal-to-noise ratio falls in a straight line, from 6 to −8."""
    return torch.sigmoid(6 - 14 * t)


# %% [markdown]
# ## A denoiser
#
# A denoiser is a module that is built from a `shape`, and estimates the clean latents from the noisy `z`.
# This one mixes neighbouring tokens by convolution, and ignores its previous estimate.

# %%
# %%writefile my_denoiser.py
from torch import nn


class Convolutions(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.input = nn.Linear(shape.width, shape.dim)
        self.output = nn.Linear(shape.dim, shape.width)
        self.time = nn.Linear(1, shape.dim)
        self.position = nn.Embedding(shape.max_length, shape.dim)
        self.label = nn.Embedding(shape.classes + 1, shape.dim)  # the last is "no label"
        self.mix = nn.ModuleList(
            nn.Conv1d(shape.dim, shape.dim, 5, padding=2) for _ in range(shape.layers)
        )

    def forward(self, z, t, mask, labels, estimate):  # z: [batch, length, width]
        condition = self.time(t[:, None] / 1000) + self.label(labels)
        h = self.input(z) + condition[:, None] + self.position.weight[: z.shape[1]]
        for mix in self.mix:  # padding is zeroed, or it would leak into its neighbours
            h = h + mix((nn.functional.gelu(h) * mask[..., None]).mT).mT
        return self.output(h)


# %% [markdown]
# ## A metric
#
# A metric takes the samples, as many real sentences, and a `scorer`, which holds the corpus and the
# language model that scores text (the `oracle`).

# %%
# %%writefile my_metric.py
import numpy as np


def length_gap(texts, real, scorer):
    """Return the difference, in words, between the mean lengths of samples and real text."""
    ours, theirs = ([len(text.split()) for text in side] for side in (texts, real))
    return abs(np.mean(ours) - np.mean(theirs))


# %% [markdown]
# ## The run
#
# Each plugin is tried on a small batch first, so a wrong shape is refused before any training. The run is
# of toy size: it shows that the plugins fit, not how good they are.

# %%
from ldlm_core import Config, load_run, run_experiment
from ldlm_core.study import display, notebook

notebook.show_progress()
parameters = notebook.read_parameters(globals(), "dataset encoder oracle steps")
config = Config(
    preset="smoke",
    schedule="my_schedule:sigmoid",
    denoiser="my_denoiser:Convolutions",
    extra_metrics=["my_metric:length_gap"],
    **parameters,
)
run = run_experiment(config)
display.show(display.metrics_table(run.scores).T)

# %% [markdown]
# ## Inside the model
#
# Importing a module runs its code, so a stored run may import yours only with `trust_code`. A
# `callback` sees each step of the sampler, and `decode` reads any latent.

# %%
run, seen = load_run(run.path, trust_code=True), []
run.generate(1, callback=seen.append)
for step in seen:
    print(step.t, run.decode(step.estimates)[0])

# %%
(latent,) = run.encode(["We loved this witty film."])
print(latent.shape, run.decode([latent, latent.flip(0)]))
