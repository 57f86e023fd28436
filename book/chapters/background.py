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
# # Diffusion, from the beginning
#
# Generating something from nothing is hard. Removing a little noise from something is easy to learn,
# because examples come free: take real data and add the noise yourself. A diffusion model
# {cite:p}`ho2020` learns only the easy task, at every level of noise, and then does the hard one by
# repeating it.
#
# This chapter uses the project's own code on the simplest data that there is: one number, which is
# either −1 or +1.

# %% tags=["remove-input"]
import torch

from ldlm_core.study import notebook

notebook.use_helpers()

from book.helpers import page, teaching
from ldlm_core.models.diffusion import add_noise, alphas, ddim, linear, sample, tan

_ = torch.manual_seed(0)

# %% [markdown]
# ## The forward process
#
# Blend the data $x$ with standard Gaussian noise $\epsilon$. At timestep $t$, a fraction $\alpha_t$ of the
# variance is still signal:
#
# $$z_t = \sqrt{\alpha_t}\,x + \sqrt{1 - \alpha_t}\,\epsilon .$$
#
# This formula reaches any timestep directly, with no need to pass through those before it.

# %%
alpha = alphas(linear)
x = torch.randn(20_000, 1, 1).sign()
noised = {t: add_noise(x, torch.randn_like(x), alpha[[t]]) for t in (20, 100, 250, 999)}

# %% tags=["remove-input"]
page.figure(
    teaching.forward_process(noised, alpha),
    "The forward process. Two sharp peaks blur, merge, and end as plain noise.",
    by=(),
)

# %% [markdown]
# ## The schedule
#
# The *schedule* says how fast $\alpha_t$ falls. Training draws $t$ uniformly, so the schedule decides
# which noise levels the model is trained on. The study that this book rebuilds {cite:p}`dolman2023`, which we call
# *the thesis*, takes
#
# $$\alpha_t = \prod_{s \le t} (1 - \beta_s),$$
#
# with $\beta_s$ linear from 0.0001 to 0.02 over 1,000 timesteps. (The thesis's text gives that range for $\alpha$, not $\beta$.)
#
# For text, $x$ is a *latent*: the vectors that stand for a sentence. A high-dimensional latent is redundant, and so can
# still be decoded under much noise. {cite:t}`shabalin2025` therefore
# propose $\alpha = 1 / (1 + d^2 \tan^2(\pi t / 2))$, with $t$ from 0 to 1, which spends more of its
# steps in heavy noise as $d$ grows. At $d = 1$ it is the cosine schedule.

# %%
schedules = {"linear": alpha, "cosine": alphas(tan), "tan, d = 9": alphas(lambda t: tan(t, d=9))}

# %% tags=["remove-input"]
page.figure(
    teaching.schedules(schedules), "How the signal falls under three noise schedules.", by=()
)

# %% [markdown]
# ## The denoiser
#
# The *denoiser* is a network $\hat x_\theta$ that sees $z_t$ and $t$, and is trained to guess $x$:
#
# $$\mathcal L = \mathbb E_{x, t, \epsilon}\, \lVert \hat x_\theta(z_t, t) - x \rVert .$$
#
# Under squared error, the best guess is the mean of all the $x$ that could have given $z_t$. In heavy
# noise that is a blur of the whole data set; in light noise it is nearly the answer. For our two
# points it has a closed form, so there is nothing to train:
#
# $$\hat x(z_t, t) = \tanh\frac{\sqrt{\alpha_t}\, z_t}{1 - \alpha_t} .$$
#
# ## Sampling
#
# Start from pure noise. Guess $x$, move a little towards the guess, and add a little fresh noise. From
# timestep $t$ to an earlier $s$, the DDIM sampler with $\eta = 1$ {cite:p}`song2021` takes
#
# $$z_s = \sqrt{\alpha_s}\,\hat x + \sqrt{1 - \alpha_s - \sigma^2}\;\hat\epsilon + \sigma\epsilon .$$
#
# Here $\hat\epsilon$ is the noise that the guess implies, and $\sigma$ how much of it is drawn afresh:
#
# $$\hat\epsilon = \frac{z_t - \sqrt{\alpha_t}\,\hat x}{\sqrt{1 - \alpha_t}},$$
#
# $$\sigma^2 = \frac{1 - \alpha_s}{1 - \alpha_t}\left(1 - \frac{\alpha_t}{\alpha_s}\right).$$
#
# The steps may be long: a model trained on 1,000 timesteps can be sampled in a few dozen.

# %%
visited = []


def ideal_denoiser(z, t, previous_guess):
    guess = torch.tanh(alpha[t].sqrt() * z / (1 - alpha[t]))
    visited.append((t, z, guess))
    return guess


samples = sample(ddim, ideal_denoiser, lambda: torch.randn(6), alpha.tolist(), 50)

# %% tags=["remove-input"]
page.figure(
    teaching.reverse_process(visited),
    "Six samples, from noise on the left to data on the right. The guess starts as the data's "
    "mean, wavers, and then commits.",
    by=(),
)

# %% [markdown]
# ## Why for text?
#
# Each step revises the whole sample. A left-to-right model can't change its first word in the light of
# its last, but a diffusion model can be steered by any property of the whole sentence: a label, a
# length, or words that must come at the end.
#
# The obstacle is that words aren't numbers, and Gaussian noise can't be added to them. One answer is to
# corrupt the tokens themselves {cite:p}`austin2021`. Another is to learn word embeddings and diffuse
# those {cite:p}`li2022`. The [next chapter](model.ipynb) takes a third, from {cite:t}`lovelace2022`:
# diffuse in the continuous space that a pretrained encoder-decoder has already learnt.
