# For recipe_search.ipynb. The recipe comes from SST; this checks it on E2E, as tuned-e2e.yaml has it.
records: ../book/results/recipe/e2e
n: 500
base:
  preset: tuned
  dataset: e2e
  steps: 1600
  decoder_steps: 240
trials:
  real: {score: real}
  base: {}
  # The baseline's rate.
  rate-low: &rate {score: baseline_loss, steps: 60, baseline_learning_rate: 5.0e-5}
  rate-middle: {<<: *rate, baseline_learning_rate: 2.0e-4}
  rate-high: {<<: *rate, baseline_learning_rate: 6.0e-4}
