# The thesis's questions at a size that two CPU cores can answer. See the manual's page on grids.
base:
  preset: laptop
  steps: 1000
  tune_decoder: true  # which also scores the frozen decoder, and pure noise
  sampling_repeats: 3
  class_samples: 100
  class_repeats: 1
  classifier: auto
  hold_out: false  # as in the committed records
  judge: bert
cells:
  e2e-t5_small-128x2: {dataset: e2e, train_limit: 12000, encoder: t5_small, dim: 128, layers: 2}
  e2e-t5_small-192x3: {dataset: e2e, train_limit: 12000, encoder: t5_small, dim: 192, layers: 3}
  e2e-t5_small-256x4: {dataset: e2e, train_limit: 12000, encoder: t5_small, dim: 256, layers: 4}
  e2e-t5_base-128x2: {dataset: e2e, train_limit: 12000, encoder: t5_base, dim: 128, layers: 2}
  e2e-t5_base-192x3: {dataset: e2e, train_limit: 12000, encoder: t5_base, dim: 192, layers: 3}
  e2e-t5_base-256x4: {dataset: e2e, train_limit: 12000, encoder: t5_base, dim: 256, layers: 4}
  e2e-bart_base-128x2: {dataset: e2e, train_limit: 12000, encoder: bart_base, dim: 128, layers: 2}
  e2e-bart_base-192x3: {dataset: e2e, train_limit: 12000, encoder: bart_base, dim: 192, layers: 3}
  e2e-bart_base-256x4: {dataset: e2e, train_limit: 12000, encoder: bart_base, dim: 256, layers: 4}
  sst-t5_small-128x2: {dataset: sst, encoder: t5_small, dim: 128, layers: 2}
  sst-t5_small-192x3: {dataset: sst, encoder: t5_small, dim: 192, layers: 3}
  sst-t5_small-256x4: {dataset: sst, encoder: t5_small, dim: 256, layers: 4}
  sst-t5_base-128x2: {dataset: sst, encoder: t5_base, dim: 128, layers: 2}
  sst-t5_base-192x3: {dataset: sst, encoder: t5_base, dim: 192, layers: 3}
  sst-t5_base-256x4: {dataset: sst, encoder: t5_base, dim: 256, layers: 4}
  sst-bart_base-128x2: {dataset: sst, encoder: bart_base, dim: 128, layers: 2}
  sst-bart_base-192x3: {dataset: sst, encoder: bart_base, dim: 192, layers: 3}
  sst-bart_base-256x4: {dataset: sst, encoder: bart_base, dim: 256, layers: 4}
  # LoRA, each with a twin above.
  e2e-t5_small-192x3-lora: {dataset: e2e, train_limit: 12000, encoder: t5_small, dim: 192, layers: 3, lora: true, adapt_share: 0.1}
  e2e-bart_base-192x3-lora: {dataset: e2e, train_limit: 12000, encoder: bart_base, dim: 192, layers: 3, lora: true, adapt_share: 0.1}
  sst-t5_small-192x3-lora: {dataset: sst, encoder: t5_small, dim: 192, layers: 3, lora: true, adapt_share: 0.1}
  sst-bart_base-192x3-lora: {dataset: sst, encoder: bart_base, dim: 192, layers: 3, lora: true, adapt_share: 0.1}
  # Two more training seeds, to show how much of a difference is noise.
  sst-bart_base-192x3-seed1: {dataset: sst, encoder: bart_base, dim: 192, layers: 3, seed: 1}
  sst-bart_base-192x3-seed2: {dataset: sst, encoder: bart_base, dim: 192, layers: 3, seed: 2}
