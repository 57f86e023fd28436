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
# # One latent diffusion experiment
#
# A pretrained encoder turns each sentence into vectors, its *latent*. A denoiser learns to refine pure
# noise into such a latent, and a decoder turns that into text (Dolman, 2023, chapter 3, after Lovelace et
# al., 2022). The latent has a vector for each token, or one vector for the whole sentence, as in the
# `quick` preset. A sentence vector's decoder is a fine-tuned language model, which we call the *writer*.
#
# Choose **Run ▸ Run All Cells**, or from a terminal:
# `papermill run_experiment.ipynb out.ipynb -p encoder bart_base -p dataset sst`.
# Running again resumes unfinished work, and reuses finished work.
#
# ## Settings
#
# **Click the folded cell `# Parameters` to change a setting.** A setting left at `None` takes the
# preset's value.

# %% jupyter={"source_hidden": true} tags=["parameters"]
# Parameters
#
# The preset
preset = "laptop"  # Where unset values come from: quick, laptop, tuned, thesis or smoke
#
# Text and encoder
dataset = None  # e2e, sst, demo, your file or folder, or auto (E2E if it can be had, else demo)
text_column = None  # Your file's column of sentences; auto finds it
label_column = None  # Your file's column of labels; auto finds it, none has none
line_format = None  # The parts of your text file's lines, such as {text};{label}
split_seed = None  # Seed that divides your file into splits
encoder = None  # bart_base, bart_small, t5_small, t5_base, minilm, e5_small, Hub id or folder
train_limit = None  # Train on a random subset of this size; 0 takes all
hold_out = None  # Keep a tenth of E2E's training text unseen, to score against
labeller = None  # Classifier that labels the corpus: sentiment, a Hub id or folder, or none
max_length = None  # Tokens in a latent; longer text is cut
#
# Sentence vectors
latent = None  # A vector for each token (tokens), or one for the sentence (sentence)
vector_size = None  # Dimensions of a sentence's vector
writer = None  # Causal language model that writes a vector out, such as gpt2
writer_steps = None  # Its steps, of 16 sentences
writer_learning_rate = None  # Its peak rate
writer_noise = None  # Share of noise in the vector that it writes from
plain_writer = None  # Also train and score that writer with no vector
#
# The denoiser
denoiser = None  # The denoiser's design: thesis, compact, vector, or your module:name
dim = None  # Width of the denoiser, a multiple of 64
layers = None  # Blocks in the denoiser
dropout = None  # On attention weights and in the feed-forward
self_conditioning = None  # Show the denoiser its previous estimate
class_conditioning = None  # Show the denoiser the label, if there is one
label_dropout = None  # Share of labels hidden in training
loss = None  # Distance from the estimate to the latent: l1 or l2
schedule = None  # Noise schedule: linear, cosine, tan, or your module:name
tan_d = None  # The tan schedule's d; more is noisier
#
# Training
init_from = None  # A run folder whose weights to start from, or none
steps = None  # Optimiser steps
batch_size = None  # Sentences in an optimiser step
optimiser = None  # adamw, or muon for the blocks' matrices
learning_rate = None  # The optimiser's peak rate
warmup_steps = None  # Steps of linear warm-up before the cosine decay
weight_decay = None  # Weight decay; not on biases and norms
gradient_clip = None  # Largest gradient norm
ema_decay = None  # Cap on the decay of the weights' average
seed = None  # Seed of the initial weights, batches and training noise
#
# Adapting the encoder and decoder
lora = None  # Train LoRA adapters on the encoder too
lora_rank = None  # Rank of those adapters
unfreeze_layers = None  # Train the encoder's last layers instead of adapters
encoder_objective = None  # stable, or naive, which collapses the latents
encoder_learning_rate = None  # The encoder's peak rate; 0 shares the denoiser's
adapt_share = None  # Share of the steps in which the encoder trains
tune_decoder = None  # Teach the decoder to read damaged latents
decoder_steps = None  # Steps of decoder tuning
decoder_corruption = None  # What damages those latents: noise or denoiser
#
# Sampling and scoring
sampler = None  # From noise to latent: ddim, or your module:name
sampling_steps = None  # The sampler's steps, 1 to 1000
decoding = None  # From latent to text: beam, nucleus, greedy or sample
temperature = None  # Of sampled words; lower is safer
top_p = None  # Probability that words are sampled from; 0 takes the decoding's
length_bound = None  # End a greedy or sampled sentence 20 tokens past its latent
guidance = None  # Weight of classifier-free guidance; 1 is none
samples = None  # Sentences for each sampling seed and label
sampling_seed = None  # The first sampling seed
sampling_repeats = None  # Number of sampling seeds
pool_samples = None  # Take the full n from all seeds together
class_samples = None  # Sentences for each label; 0 takes samples
class_repeats = None  # Seeds for each label; 0 takes sampling_repeats
level_samples = None  # Sentences at each of 11 levels between two labels; 0 skips it
infill_samples = None  # Templates to score infilling on
mauve_repeats = None  # Clustering seeds that each MAUVE is averaged over
extra_metrics = None  # Your own metrics, each as module:name, between commas
oracle = None  # Causal language model behind MAUVE and perplexity
judge = None  # Masked language model behind judge_mauve and judge_detector, or none
gaussian_floor = None  # Also score a Gaussian fitted to the latents, and pure noise
classifier = None  # Judge of labels: sentiment, auto (that, if it fits), a Hub id, or none
baseline = None  # Language model to fine-tune as a rival, such as gpt2, or none
baseline_steps = None  # Its steps; 0 trains it by the clock, for as long as the model
baseline_learning_rate = None  # Its peak rate
#
# This machine
device = None  # auto (CUDA if present, else CPU), cpu, cuda, cuda:N or mps
precision = None  # fp32, bf16, or auto (bf16 where the hardware computes in it)
batch_tokens = None  # Tokens on the device at once; lower it to save memory; 0 suits the device
checkpoint_seconds = None  # Time between checkpoints
tensorboard = None  # Write TensorBoard events into the run folder
#
# Requests for text
sentences = None  # Sentences to show for each request below
label = None  # Write, fill in or rewrite with this label
level = None  # Or between two labels: 0 the first, 1 the second
length = None  # Exact latent length, in tokens
prompt = None  # Text for the sentences to go on from
keywords = None  # Words that they must have, between commas
toward = None  # Labels, or words of the corpus, to guide toward; commas
like = None  # A sentence whose meaning to guide toward
template = None  # A sentence to fill in, with ___ for each gap
rewrite = None  # A sentence to rewrite
interpolate_from = None  # A sentence to interpolate from
interpolate_to = None  # The sentence to interpolate to
strength = None  # Of rewriting and interpolation, 0 to 1

# %% jupyter={"source_hidden": true}
# Set-up
# %matplotlib inline
import subprocess
import sys
from importlib.util import find_spec

package = ""  # Where it isn't installed, as on Colab: a wheel, a checkout, or git+ and its address
if not find_spec("ldlm_core"):
    if not package:
        raise SystemExit("ldlm_core isn't installed. Set `package` in the set-up cell.")
    subprocess.run([sys.executable, "-m", "pip", "install", package], check=True)
del package  # or the next cell would refuse it as an unknown parameter

# %%
from ldlm_core import Config, Experiment
from ldlm_core.study import display, notebook
from ldlm_core.study.request import Request

notebook.show_progress()
parameters = notebook.read_parameters(globals(), [*Config.model_fields, *Request.model_fields])
config = Config(**{name: parameters.get(name) for name in Config.model_fields})
experiment = Experiment(config)  # checks the settings, data and models before any long work
request = Request.checked(parameters, experiment)
print(experiment.describe())
display.show_settings(experiment.config)

# %% [markdown]
# ## Data
#
# The model learns from the training split, its loss is monitored on the validation split, and its samples
# are compared with text that it hasn't seen. A sentence of more than `max_length` tokens is truncated.

# %%
display.show_corpus(experiment)

# %% [markdown]
# ## Training
#
# The sentences are encoded, and their latents $x$ are centred and scaled to unit variance. Each step draws
# a timestep $t$ and noise $\epsilon$, and asks the denoiser for $x$ given
# $z_t = \sqrt{\alpha_t}\,x + \sqrt{1 - \alpha_t}\,\epsilon$. The denoiser also sees the sentence's label,
# if it has one, and with `self_conditioning` its own first estimate on half of the steps.
#
# The loss stays well above zero, because at most timesteps the noise has erased the sentence. The
# validation loss uses fixed noise, with no dropout or self-conditioning.

# %%
history = experiment.train(watcher=display.LiveTraining(config))
display.show_training(history, config)

# %% [markdown]
# ## Samples
#
# The sampler (DDIM) starts from noise, and alternates between estimating the clean latent and stepping to
# a lower noise level. It uses the moving average of the denoiser's weights. The decoder then turns each
# latent into text. These are the first samples of the first seed, not a selection.

# %%
generated = experiment.sample()
display.show_samples(generated)

# %% [markdown]
# Samples can only be as good as the decoder's reconstructions of real sentences, shown below. BART was
# pretrained to restore its input, and copies it. T5 was not, and may paraphrase or translate. A sentence
# vector holds the gist, not the words.

# %%
display.show_reconstructions(experiment)

# %% [markdown]
# ## Scores
#
# Two pretrained models compare the samples with real text. The *judge* is a masked language model, whose
# features describe the whole sentence. The *oracle* is a causal language model, whose features come from
# the last token.
#
# - **MAUVE** is near 1 when the samples' features are distributed like those of real text. The judge's
#   MAUVE is the primary metric. With too few samples it can't tell bad text from good, and is left out.
# - The **detector** is a linear classifier that tells samples from real text; 0.5 is chance.
# - **Perplexity** is the oracle's. Go by the median, since one garbled sample can wreck the mean.
# - **Diversity** multiplies the fractions of distinct 2-, 3- and 4-grams.
# - **Memorisation** is the fraction of 4-grams that occur in the training text.
# - **Copied**, **repetition** and **unfinished** are the fractions of samples with those faults.
# - **English** is the fraction of samples that a language identifier accepts as English.
#
# The `reference` column is real text, and is the mark to reach. Cells are the mean ± s.d. over sampling
# seeds, and a cell with no s.d. pools the seeds. Compare only columns of the same n.

# %%
run = experiment.score()
display.show_scores(run)

# %% [markdown]
# ## Your requests
#
# The last group of parameters, such as `prompt`, `template` and `rewrite`, asks the trained model for
# text. Requests don't change the run, so asking again trains nothing.

# %%
answers = request.answers(run)
display.show(answers)
for answer in answers.itertuples():
    notebook.announce(f"{answer.Request}: {answer.Text}")  # to the terminal, under papermill

# %% [markdown]
# ## Summary

# %%
summary = display.summary(run)
notebook.announce(summary)
print(summary)
print(f"\nFor more sentences:\n{display.python_to_open(run)}; run.generate(5, seed=7)")
