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
# A pretrained encoder turns each sentence into vectors, its *latent*. A denoising transformer learns to
# refine pure noise into such a latent, and the pretrained decoder reads that out as text (Dolman, 2023,
# chapter 3, after Lovelace et al., 2022). With the `quick` preset, the latent is one vector for the whole
# sentence, and a language model writes it out. Choose **Run ▸ Run All Cells**, or from a terminal:
# `papermill run_experiment.ipynb out.ipynb -p encoder bart_base -p dataset sst`.
#
# **Click the folded cell `# Parameters` to change a setting.** One left at `None` takes the preset's
# value. Running again resumes unfinished work, and reuses finished work.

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

from ldlm_core.config import Config
from ldlm_core.experiment.pipeline import Experiment
from ldlm_core.study import figures, session, tables
from ldlm_core.study.request import Request
from ldlm_core.study.watching import LiveView

session.show_progress()

# %%
parameters = session.read_parameters(globals(), [*Config.model_fields, *Request.model_fields])
experiment = Experiment(session.config_in(parameters))  # checks the settings, data and models
request = Request.checked(parameters, experiment)
print(tables.description(experiment.config, experiment.corpus, experiment.compute))
tables.show(tables.changes_table(experiment.config))

experiment.train(LiveView(experiment.config.loss) if session.is_watched() else None)
run = experiment.run()
print(tables.closing_summary(run))

# %% jupyter={"source_hidden": true}
# The run in detail. A section that has nothing to show is left out.
answers, corpus, section = request.answers(run), experiment.corpus, tables.section
section("Requests", "They don't change the run, so asking again trains nothing.", answers)
section(
    "Samples", "The first of the first seed, not a selection.", tables.samples_table(run.samples)
)
section(
    "Controls",
    """A tuned decoder is partly a language model, and two controls say how much of the text is its own
work: `frozen_decoder` reads the same latents without the tuning, and `pure_noise` has no denoiser at
all. `baseline` is a language model that was fine-tuned on the same text. `fitted_gaussian` has a Gaussian
in the denoiser's place, and `plain_writer` is the writer trained with no vector.""",
    tables.controls_table(run.samples),
)
section(
    "Metrics",
    """A language model, the *oracle*, reads the samples and some real text.

- **MAUVE** is near 1 when the oracle's view of the samples is distributed like that of real text.
- The **detector** is a linear classifier that tells samples from real text; 0.5 is chance.
- The **judge's** MAUVE and detector, with `judge` set, read the whole sentence and not its last token.
- **Perplexity** is the oracle's surprise. Go by the median: one garbled sample can wreck the mean.
- **Diversity** multiplies the shares of distinct 2-, 3- and 4-grams.
- **Memorisation** is the share of 4-grams that occur in the training text.
- **Copied**, **repetition** and **unfinished** are the shares of samples with those faults.
- **English** is the share of sentences that a language identifier accepts as English.

The `reference` column is real text, and is the mark to reach. Cells are the mean ± s.d. over sampling
seeds; a cell without an s.d. pools the seeds. Compare only columns of the same n.""",
    tables.metrics_table(run.scores).T,
)
section(
    "Class control",
    """Samples of each requested label are compared, by MAUVE, with the test text of each class. The
alignment ratio divides the matching scores by the others: 1 means that the label did nothing.""",
    tables.alignment_table(run.scores),
)
section(
    "Guidance",
    r"""Classifier-free `guidance` $w$ pushes each estimate away from the one without a label:
$\hat x = \hat x_\varnothing + w\,(\hat x_\text{label} - \hat x_\varnothing)$. A `classifier` then says
how often the label was obeyed, and MAUVE what that cost.""",
    tables.guidance_table(run.scores),
)
section(
    "Levels",
    "A level blends the embeddings of two labels, though training only ever saw one or the other.",
    tables.level_table(run.scores),
)
section(
    "Infilling", "Of test sentences with two gaps cut into each.", tables.infill_table(run.scores)
)
section(
    "Training",
    r"""Latents $x$ are centred and scaled to unit variance. Each step draws a timestep $t$ and noise
$\epsilon$, and asks the denoiser for $x$ given $z_t = \sqrt{\alpha_t}\,x + \sqrt{1 - \alpha_t}\,\epsilon$.
With `self_conditioning`, it also sees its own first guess on half of the steps. It sees the sentence's label,
if there is one, nine times in ten.

The loss stays well above zero: at most timesteps the noise has erased the sentence, and no model could
name it. The validation loss is taken on fixed noise, without dropout or self-conditioning.""",
    figures.loss_curves(run.history, run.config.loss),
)
section(
    "The encoder",
    """With `lora` or `unfreeze_layers`, the encoder trains too. The easiest latents to denoise are ones
that are all alike, so the loss can't tell progress from collapse. The latents' spread, and whether the
pretrained decoder still reads them, can.""",
    tables.adaptation_table(run.scores),
    figures.adaptation_curves(run.history),
)
section(
    "Sampling",
    """The sampler starts from noise, and alternates between estimating the latent and stepping to a lower
noise level (DDIM). It uses the running average of the weights. Time runs from noise to text, for n
sentences. An empty output is counted and drawn again.""",
    tables.sampling_table(run.scores),
)
section(
    "The corpus",
    """With a vector for each token, a latent's length is drawn from the training set's. A writer chooses its
own.""",
    tables.corpus_table(corpus, experiment.space, run.config.max_length),
    tables.dropped_table(corpus),
)
section(
    "From text to latent and back",
    """Diffusion can only be as good as this round trip. BART was trained to restore its input, and copies
it. T5 was not, and may paraphrase or translate. A single vector holds the gist, not the words.""",
    tables.round_trip_table(
        corpus, experiment.text_model().space if run.config.has_writer else experiment.space
    ),
)
tables.show_folded(tables.settings_table(run.config))

# %% jupyter={"source_hidden": true}
# Summary
lines = [f"{answer.Request}: {answer.Text}" for answer in answers.itertuples()]
session.announce("\n".join([*lines, tables.closing_summary(run)]))
print(tables.closing_summary(run))
print(f"\nFor more sentences:\n{tables.python_to_open(run)}; run.generate(5, seed=7)")
