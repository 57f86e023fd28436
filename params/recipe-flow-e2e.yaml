# For recipe_search.ipynb: ways to sample from the flow preset's model, and what its parts add.
records: ../book/results/recipe/flow-e2e
n: 500
unused: true
base: {preset: flow, dataset: e2e, sampling_steps: 32, renoising: 0.5, self_guidance: 1}
cells:
  base: {}
  renoising: {vary: {renoising: [0, 0.2, 1]}}
  guided: {renoising: 0.2, vary: {self_guidance: [1.5, 3]}}
  steps: {renoising: 0.2, vary: {sampling_steps: [4, 8, 16, 64]}}
  slow: {renoising: 0.1, sampling_steps: 64}
  real: {score: real}
  floor: {score: pure_noise}
  # Each of these takes away one part. Only the first two train again, in the others' precision.
  thesis-loss: {renoising: 0.2, loss: l1, precision: fp32}
  thesis-schedule: {renoising: 0.2, schedule: linear, precision: fp32}
  thesis-sampler: {renoising: 0.2, sampler: ddim}
  thesis-decoder: {renoising: 0.2, score: frozen_decoder}
  no-head: {renoising: 0.2, score: nearest_token}
