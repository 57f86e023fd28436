# For recipe_search.ipynb. Each trial changes `base`, a model small enough to train many times.
records: ../book/results/recipe/sst
n: 500
base:
  preset: laptop
  dataset: sst
  denoiser: compact
  dim: 256
  layers: 4
  dropout: 0.0
  steps: 600
  learning_rate: 2.0e-3
  warmup_steps: 50
  tune_decoder: true
  decoder_steps: 150
  sampling_steps: 16
  decoding: greedy
  hold_out: false  # as in the committed records
  judge: none
cells:
  real: {score: real}
  # The denoiser. Greedy decoding leaves the decoder the least room to make up for it.
  base: {}
  base-bf16: {precision: bf16}
  floor: {score: pure_noise}
  muon: &muon {optimiser: muon, learning_rate: 3.0e-3}
  tan: {schedule: tan}
  cosine: {schedule: cosine}
  no-self-conditioning: {self_conditioning: false}
  thesis-denoiser: {denoiser: thesis, learning_rate: 1.0e-3}
  wide: {dim: 384, layers: 2}
  # From latent to text.
  sample: {decoding: sample}
  floor-sample: {score: pure_noise, decoding: sample}
  muon-sample: &sampled {<<: *muon, decoding: sample}
  few-steps: {<<: *sampled, sampling_steps: 6}
  own-errors: {<<: *sampled, decoder_corruption: denoiser}
  own-errors-cosine: {<<: *sampled, decoder_corruption: denoiser, schedule: cosine}
  # Guidance.
  guidance-3: {<<: *sampled, score: labelled, classifier: sentiment, guidance: 3}
  # Four times the training. These share one model.
  medium: &medium {<<: *sampled, steps: 2400, decoder_steps: 350, decoder_corruption: denoiser}
  medium-32-steps: {<<: *medium, sampling_steps: 32}
  medium-nucleus: {<<: *medium, decoding: nucleus}
  medium-guidance-2: {<<: *medium, score: labelled, classifier: sentiment, guidance: 2}
  medium-guidance-3: {<<: *medium, score: labelled, classifier: sentiment, guidance: 3}
  # At the preset's size. These share one model too, which the preset's run then takes up.
  full: &full {<<: *medium, steps: 4000, decoder_steps: 600}
  full-32-steps: &slow {<<: *full, sampling_steps: 32}
  full-guidance-3: {<<: *slow, score: labelled, classifier: sentiment, guidance: 3}
  # The baseline's rate.
  rate-low: &rate {score: baseline_loss, baseline: gpt2, steps: 60, baseline_learning_rate: 5.0e-5}
  rate-middle: {<<: *rate, baseline_learning_rate: 2.0e-4}
  rate-high: {<<: *rate, baseline_learning_rate: 6.0e-4}
