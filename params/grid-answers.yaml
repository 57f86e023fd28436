# The grid that the book's plan fixes: SST, three encoders, two depths and three training seeds.
base:
  preset: laptop
  dataset: sst
  denoiser: compact
  dim: 384
  dropout: 0.0
  optimiser: muon
  learning_rate: 3.0e-3
  warmup_steps: 50
  steps: 1200
  tune_decoder: true  # which also scores the frozen decoder, and pure noise
  decoder_steps: 300
  length_bound: false
  samples: 1000
  sampling_repeats: 1
  pool_samples: false
  class_samples: 100
  classifier: sentiment
  judge: bert
  hold_out: false  # as in the committed records
cells:
  sst-t5_small-384x2: {encoder: t5_small, layers: 2, seed: [0, 1, 2]}
  sst-t5_small-384x6: {encoder: t5_small, layers: 6, seed: [0, 1, 2]}
  sst-t5_base-384x2: {encoder: t5_base, layers: 2, seed: [0, 1, 2]}
  sst-t5_base-384x6: {encoder: t5_base, layers: 6, seed: [0, 1, 2]}
  sst-bart_base-384x2: {encoder: bart_base, layers: 2, seed: [0, 1, 2]}
  sst-bart_base-384x6: {encoder: bart_base, layers: 6, seed: [0, 1, 2]}
  # Controls on sst-bart_base-384x2-seed_0. The fitted Gaussian doesn't depend on the denoiser.
  control-steps: {encoder: bart_base, layers: 2, steps: 3600, gaussian_floor: true}
  control-beam: {encoder: bart_base, layers: 2, decoding: beam}
  # The LoRA partners of the six cells with two layers. Their adapters train for 600 steps.
  sst-bart_base-384x2-lora: {encoder: bart_base, layers: 2, lora: true, adapt_share: 0.5, seed: [0, 1, 2]}
  sst-t5_small-384x2-lora: {encoder: t5_small, layers: 2, lora: true, adapt_share: 0.5, seed: [0, 1, 2]}
