# The thesis's three questions, asked of the flow model. The book's plan says how they are analysed.
base:
  preset: flow
  dataset: e2e
  precision: fp32
  steps: 1000
  sampling_steps: 32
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
  # Which denoiser? At equal steps,
  e2e-t5_small-128x4-flow: {dim: 128}
  e2e-t5_small-256x4-flow: {dim: 256}
  # and at equal time: on one core of an AMD EPYC, a step takes 0.18, 0.38 and 0.62 seconds.
  e2e-t5_small-128x4-timed-flow: {dim: 128, steps: 2050}
  e2e-t5_small-256x4-timed-flow: {dim: 256, steps: 610}
  # Does LoRA help?
  e2e-t5_small-192x4-lora-naive-flow: {lora: true, adapt_share: 0.2, encoder_objective: naive}
  e2e-t5_small-192x4-lora-stable-flow: {lora: true, adapt_share: 0.2}
  # The best and the worst encoder of E2E again, on Yelp, beside the floor.
  yelp-bart_base-192x4-flow: {dataset: yelp, encoder: bart_base}
  yelp-t5_base-192x4-flow: {dataset: yelp, encoder: t5_base}
  yelp-t5_small-192x4-static-flow: {dataset: yelp, contextual: false}
