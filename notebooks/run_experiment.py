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
# al., 2022). The latent has a vector for each token, one for each word (the `words` preset), or one for
# the whole sentence (`quick`). A sentence vector's decoder is a fine-tuned language model, which we call the *writer*.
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
preset = "laptop"  # Unset values come from: quick, words, flow, laptop, tuned, thesis or smoke
#
# Text and encoder
dataset = None  # Corpus: e2e, sst, yelp, demo, your file or folder, or auto (e2e, else demo)
text_column = None  # Column of your file that holds the sentences
label_column = None  # Column of your file that holds the labels, or none
source_column = None  # Column of sources, which pairs the corpus (E2E's is mr), or none
split_column = None  # Column of your file that gives each row's split, or none
encoding = None  # Encoding of your text files, such as cp1252 or utf-16
line_format = None  # Layout of each line of a text file, such as {text};{label}
split_seed = None  # Seed that divides your file into splits
encoder = None  # Pretrained encoder: bart_base, bart_small, t5_small, t5_base, minilm, e5_small, distilroberta, a Hub id or a folder
train_limit = None  # Size of a random training subset; 0 trains on all
hold_out = None  # Keep a tenth of E2E's training text unseen, to score against
labeller = None  # Classifier that labels the corpus: sentiment, a Hub id, a folder or none
max_length = None  # Most tokens in a sentence; longer training text is truncated
#
# The latent space
latent = None  # Latent space: encoder states (tokens), one vector (sentence), or words
model = None  # Model class: auto (the latent space's own), flow, or your subclass as module:name
contextual = None  # Diffuse the encoder's last states; false takes its input embeddings
vector_size = None  # Number of dimensions in a sentence's or a word's vector
vocabulary_size = None  # Most words that can be generated; any word can be kept
pooling = None  # Sentence embedding: the encoder's own prefix and pooling (auto), or its mean state (mean)
writer = None  # Causal language model that decodes a sentence vector into text, such as gpt2
writer_steps = None  # Steps of fine-tuning the writer, of 16 sentences each
writer_learning_rate = None  # Peak learning rate for fine-tuning the writer
writer_noise = None  # Fraction of noise in the vector that the writer decodes
writer_penalty = None  # Repetition penalty, as a multiple of the vector's gain in a logit
plain_writer = None  # As a control, also fine-tune and score the writer with no vector
#
# The denoiser
denoiser = None  # Denoiser architecture: thesis, compact, vector, pretrained or your module:name
dim = None  # Width of the denoiser, a multiple of 64
layers = None  # Number of blocks in the denoiser
dropout = None  # Dropout in the denoiser's attention and MLPs
self_conditioning = None  # Condition the denoiser on its previous estimate
class_conditioning = None  # Condition the denoiser on the corpus's labels
label_dropout = None  # Fraction of labels hidden in training, for classifier-free guidance
loss = None  # Loss between estimate and latent: l1, l2, or the flow's velocity
schedule = None  # Noise schedule: linear, cosine, tan, logit_normal, or your module:name
tan_d = None  # Parameter d of the tan schedule; higher is noisier
noise_level = None  # Mean of the log of noise over signal in training
noise_spread = None  # Standard deviation of that log
#
# Training
init_from = None  # Run folder whose weights the denoiser starts from, or none
steps = None  # Number of training steps for the denoiser
batch_size = None  # Number of sentences in a training step
batch_order = None  # Batches: by_length, which needs little padding, or random, as in the thesis
optimiser = None  # Optimiser: adamw, or muon for the blocks' matrices and AdamW for the rest
learning_rate = None  # Peak learning rate for the denoiser
warmup_steps = None  # Steps of linear learning-rate warm-up, before the cosine decay
weight_decay = None  # Weight decay, which spares biases and norms
gradient_clip = None  # Norm at which gradients are clipped
ema_decay = None  # Largest decay of the weights' exponential moving average
seed = None  # Seed of the initial weights, the batches and the training noise
#
# Adapting the encoder and decoder
lora = None  # Also train LoRA adapters on the encoder
lora_rank = None  # Rank of the encoder's adapters
unfreeze_layers = None  # Number of final encoder layers to train, in place of LoRA
encoder_objective = None  # Encoder's objective: stable, or naive, which collapses latents
encoder_learning_rate = None  # Peak learning rate for the encoder; 0 takes the denoiser's
adapt_share = None  # Fraction of the steps in which the encoder trains
tune_decoder = None  # Fine-tune the decoder on corrupted latents
decoder_steps = None  # Steps of fine-tuning the decoder
decoder_corruption = None  # Corruption for fine-tuning the decoder: noise or denoiser
#
# Sampling and scoring
sampler = None  # Diffusion sampler: ddim, euler, or your module:name
eta = None  # Noise that ddim adds at each step, from 0 (deterministic) to 1
renoising = None  # Fraction of the noise that each euler step draws anew
self_guidance = None  # Weight of guidance toward self-conditioning; 1 is none
sampling_steps = None  # Number of sampling steps, 1 to 1000
decoding = None  # Decoding method: beam, nucleus, greedy or sample
temperature = None  # Softmax temperature for sampling words
top_p = None  # Nucleus size for sampling words; 0 takes the method's own
length_bound = None  # End a greedy or sampled sentence 20 tokens past its latent's length
forgetting = None  # Fraction of the evidence that each sampling step forgets
candidates = None  # Number of drafts of which the best is kept; 0 suits the task
guidance = None  # Weight of classifier-free guidance; 1 is none
samples = None  # Number of samples for each seed and label
sampling_seed = None  # First sampling seed
sampling_repeats = None  # Number of sampling seeds
pool_samples = None  # Score all sampling seeds' sentences as one larger set
class_samples = None  # Number of samples for each label; 0 takes samples
class_repeats = None  # Number of sampling seeds for each label; 0 takes sampling_repeats
level_samples = None  # Number of samples at each of 11 blends of two labels; 0 skips them
infill_samples = None  # Number of templates on which infilling is scored
mauve_repeats = None  # Number of clustering seeds that each MAUVE is averaged over
extra_metrics = None  # Your own metrics, each as module:name, between commas
oracle = None  # Causal language model for MAUVE and perplexity
judge = None  # Masked language model for judge_mauve and judge_detector, or none
gaussian_floor = None  # As controls, also score a Gaussian fitted to the latents, and pure noise
other_decoders = None  # As controls, also decode by nearest tokens and the frozen decoder
classifier = None  # Classifier that checks samples' labels: sentiment, auto, a Hub id or none
baseline = None  # Causal language model to fine-tune as a baseline, such as gpt2, or none
baseline_steps = None  # Steps of fine-tuning the baseline; 0 gives it the model's own training time
baseline_learning_rate = None  # Peak learning rate for fine-tuning the baseline
#
# This machine
device = None  # Device: auto (CUDA if present), cpu, cuda, cuda:N or mps
precision = None  # Precision: fp32, bf16, or auto (bf16 where the hardware supports it)
batch_tokens = None  # Most tokens in a micro-batch; lower it to save memory; 0 suits the device
cuda_graphs = None  # Replay steps as CUDA graphs; not yet confirmed on a GPU
checkpoint_seconds = None  # Seconds of training between checkpoints
tensorboard = None  # Write TensorBoard events into the run folder
#
# Requests for text
sentences = None  # Number of sentences to show for each request
label = None  # Label to generate, infill or rewrite with
level = None  # Blend of two labels, from 0 (the first) to 1 (the second)
length = None  # Exact length of the latent, in tokens or words
source = None  # Text to write targets for, in a model of a paired corpus
prompt = None  # Text that the sentences continue
keywords = None  # Words that the sentences must contain, between commas
toward = None  # Labels or corpus words to guide toward, between commas
like = None  # Sentence whose meaning to guide toward
template = None  # Sentence to fill in, with ___ for each gap
rewrite = None  # Sentence to rewrite
keep = None  # Phrases that a rewrite must keep, between commas
interpolate_from = None  # Sentence to interpolate from
interpolate_to = None  # Sentence to interpolate to
strength = None  # How much rewriting and interpolation change, from 0 to 1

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
# The sampler starts from noise, and alternates between estimating the clean latent and stepping to
# a lower noise level. It uses the moving average of the denoiser's weights. The decoder then turns each
# latent into text. These are the first samples of the first seed, not a selection.

# %%
generated = experiment.sample()
display.show_samples(generated)

# %% [markdown]
# Samples can only be as good as the decoder's reconstructions of real sentences, shown below. BART was
# pretrained to restore its input, and copies it. T5 was not, and may paraphrase or translate. The flow model's
# token head knows only the training text's tokens. A sentence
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

# %%
display.require_success(run)
