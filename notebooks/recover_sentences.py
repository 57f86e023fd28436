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
# # Can a frozen language model write any sentence?
#
# Latent diffusion needs a decoder that can turn some continuous code into any sentence. Subramani,
# Bowman and Cho (2019) asked whether an ordinary language model is already such a decoder. Its weights
# $\theta$ stay frozen, and a vector $z$ is added to its state at every position.
#
# - **Forward estimation** finds $\hat z = \arg\max_z \sum_t \log p_\theta(x_t \mid x_{<t}, z)$.
# - **Backward estimation** decodes from $\hat z$ alone, knowing neither the sentence nor its length.
#
# ```
# papermill recover_sentences.ipynb out.ipynb -y "texts: [Any sentence at all.]"
# ```

# %% tags=["parameters"]
# Parameters
texts = ["The projector broke, and nobody noticed.", "Seven velvet teapots sued the moon."]
model = "gpt2"  # A causal transformer's short name, Hub id or folder
layer = None  # Block that z is added before; None is two thirds of the way up
dimension = None  # Size of z; None takes the model's width
steps = None  # Maximum optimiser steps for one sentence
beams = None  # Width of the beam search
max_tokens = None  # Maximum tokens in an input sentence, and in a decoded one
device = "auto"  # auto, cpu, cuda or cuda:N

# %%
from ldlm_core import recover
from ldlm_core.study import display, notebook

notebook.show_progress()
recovered = recover(
    **notebook.read_parameters(
        globals(), "texts model layer dimension steps beams max_tokens device"
    )
)

# %% [markdown]
# Exact match is the fraction of token positions that agree, and prefix match is the fraction before the
# first error. A sentence was recovered exactly if its exact match is 1.

# %%
display.show(recovered.round(2))
notebook.announce(recovered.round(2).to_string())

# %% [markdown]
# `recovery_sweep` measures this against the size of $z$, the model and the sentence.
# `recovery_probes` asks whether the vectors are good for anything more.
