# For recipe_search.ipynb. The recipe found on SST, at its full size; the trials share one model.
records: ../book/results/recipe/e2e
n: 500
base:
  preset: tuned
  dataset: e2e
  sampling_steps: 16
  baseline: none
trials:
  real: {score: real}
  full: {}
  full-32-steps: {sampling_steps: 32}
  full-nucleus: {decoding: nucleus}
  # The baseline's rate.
  rate-low: &rate {score: baseline_loss, baseline: gpt2, steps: 60, baseline_learning_rate: 5.0e-5}
  rate-middle: {<<: *rate, baseline_learning_rate: 2.0e-4}
  rate-high: {<<: *rate, baseline_learning_rate: 6.0e-4}
