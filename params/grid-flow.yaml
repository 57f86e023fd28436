# The thesis's three questions, asked of the flow model. The book's plan says how they are analysed.
# Each encoder's noise_level is T5-small's until params/recipe-flow-noise.yaml has been run.
base:
  preset: flow
  dataset: e2e
  precision: fp32
  samples: 1000
  seed: [0, 1, 2]
cells:
  # Which encoder? The first cell is also the middle denoiser, and LoRA's frozen partner.
  e2e-t5_small-192x4-flow: {}
  e2e-t5_small-192x4-static-flow: {contextual: false}
  e2e-t5_base-192x4-flow: {encoder: t5_base}
  e2e-distilbert-base-cased-192x4-flow: {encoder: distilbert/distilbert-base-cased}
  e2e-bert-base-cased-192x4-flow: {encoder: google-bert/bert-base-cased}
  e2e-distilroberta-192x4-flow: {encoder: distilroberta}
  e2e-roberta-base-192x4-flow: {encoder: FacebookAI/roberta-base}
  e2e-bart_base-192x4-flow: {encoder: bart_base}
  # Which denoiser? The cells at equal time are added once each size's step has been timed.
  e2e-t5_small-128x4-flow: {dim: 128}
  e2e-t5_small-256x4-flow: {dim: 256}
  # Does LoRA help?
  e2e-t5_small-192x4-lora-naive-flow: {lora: true, encoder_objective: naive}
  e2e-t5_small-192x4-lora-stable-flow: {lora: true}
