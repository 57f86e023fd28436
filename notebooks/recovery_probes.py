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
# # Is the sentence space good for more than storage?
#
# A frozen language model can be made to write a sentence from one vector. A diffusion model asks more
# of its codes: points near or between them must decode to text too. This notebook tries that in three
# ways, on the same held-out sentences.
#
# ```
# papermill recovery_probes.ipynb out.ipynb -f ../params/recovery-probes.yaml
# ```

# %% tags=["parameters"]
# Parameters
model = "gpt2"  # A causal transformer's short name, Hub id or folder
layer = None  # Block that z is added before; None is two thirds of the way up
dimension = None  # Size of z; None takes the model's width
steps = 100  # Maximum optimiser steps for one sentence
encoder = "bart_base"  # The encoder-decoder whose latents are compared
classifier = "sentiment"  # The classifier that labels sentiment
dataset = "sst"  # A corpus with the labels negative and positive
split = "test"  # validation or test
sentences = 48  # Held-out sentences
tokens = [6, 16]  # Minimum and maximum tokens in a sentence
max_tokens = 32  # Decoding stops here
pairs = [["The film was a delight.", "The film was a disaster."]]  # Sentences to interpolate
direction_sentences = 192  # Training sentences that estimate the sentiment direction
strengths = [0.25, 0.5, 1.0, 2.0]  # Steps along it, in the vectors' standard deviations
noise_levels = [0.25, 0.5, 0.75, 1.0, 1.5]  # In each latent's standard deviations
wide_margin = 3.0  # Margin of a second search, in log-probability, which leaves more room for noise
shuffled = False  # As a control, put each sentence's words in a random order
device = "auto"  # auto, cpu, cuda or cuda:N
records = "recovery"  # The folder that the three records are written to

# %%
# %matplotlib inline
from ldlm_core.study import notebook

notebook.use_helpers()

from pathlib import Path

from ldlm_core import storage
from ldlm_core.models.device import Compute
from ldlm_core.models.files import write_record
from ldlm_core.study import display
from notebooks.helpers.recovery import report
from notebooks.helpers.recovery.probes import Probes, Probing

notebook.show_progress()
settings = notebook.read_parameters(
    globals(),
    "model layer dimension steps encoder classifier dataset split sentences tokens max_tokens "
    "pairs direction_sentences strengths noise_levels wide_margin shuffled device records",
)
folder, compute = Path(str(settings.pop("records"))), Compute.choose(settings.pop("device"))
probes = Probes(Probing(**settings), compute)
storage.ensure_writable(folder, "records")

# %% [markdown]
# ## Interpolation
#
# Decode $(1 - m)\,z_a + m\,z_b$. The rows at $m = 0$ and $1$ are the real sentences, as far as they
# were recovered. Perplexity is the same model's with no $z$. A loop scores well on it, so read it
# beside diversity and the fraction of texts that end.

# %%
interpolation = probes.interpolation()
write_record(folder / "interpolation.json", interpolation)
display.show(report.interpolation_table(interpolation))
display.show(report.examples_table(interpolation))

# %% [markdown]
# ## A sentiment direction
#
# The direction runs from the mean vector of negative training sentences to that of positive ones. Each
# held-out sentence is moved towards the label that it lacks, and a classifier reads the result. Any
# damage flips some labels, so the control takes its direction from shuffled labels.

# %%
sentiment = probes.sentiment()
write_record(folder / "sentiment.json", sentiment)
display.show(report.sentiment_table(sentiment))
report.sentiment_figure(sentiment)

# %% [markdown]
# ## Noise, against an encoder's latents
#
# Each code gets Gaussian noise in units of its own standard deviation, and is decoded greedily. The encoder has a
# vector for each token, where the language model has one for the sentence.

# %%
noise = probes.noise()
write_record(folder / "noise.json", noise)
display.show(report.noise_table(noise))
notebook.announce(report.noise_table(noise).to_string())
report.noise_figure(noise)
