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
  flow-t5_small: {}
  flow-static: {contextual: false}
  flow-t5_base: {encoder: t5_base}
  flow-distilbert: {encoder: distilbert/distilbert-base-cased}
  flow-bert: {encoder: google-bert/bert-base-cased}
  flow-distilroberta: {encoder: distilroberta}
  flow-roberta: {encoder: FacebookAI/roberta-base}
  flow-bart_base: {encoder: bart_base}
  # Which denoiser? The cells at equal time are added once each size's step has been timed.
  flow-128x4: {dim: 128}
  flow-256x4: {dim: 256}
  # Does LoRA help?
  flow-lora-naive: {lora: true, encoder_objective: naive}
  flow-lora-stable: {lora: true}
