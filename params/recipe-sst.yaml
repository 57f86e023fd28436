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
trials:
  base: {}
  real: {score: real}
  sample: {decoding: sample}
  floor: {score: pure_noise}
  muon: {optimiser: muon, learning_rate: 3.0e-3}
  tan: {schedule: tan}
