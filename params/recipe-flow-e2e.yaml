# For recipe_search.ipynb: ways to sample from the flow preset's model, and what its parts add.
records: ../book/results/recipe/flow-e2e
n: 500
unused: true
base: {preset: flow, dataset: e2e, sampling_steps: 32, renoising: 0.5, self_guidance: 1}
cells:
  base: {}
  renoising: {vary: {renoising: [0, 0.2, 1]}}
  guided: {vary: {self_guidance: [1.5, 3]}}
  steps: {vary: {sampling_steps: [4, 8, 16, 64]}}
  real: {score: real}
  floor: {score: pure_noise}
  # Each of these puts the thesis's part in the place of one of ours. Only the first trains again.
  thesis-loss: {loss: l1, schedule: linear}
  thesis-sampler: {sampler: ddim}
  thesis-decoder: {score: frozen_decoder}
  no-head: {score: nearest_token}
