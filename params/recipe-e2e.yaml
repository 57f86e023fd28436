# For recipe_search.ipynb. The training recipe comes from SST; sampling and the baseline's rate are
# searched again.
records: ../book/results/recipe/e2e
n: 500
base: {preset: tuned, dataset: e2e, steps: 60, hold_out: false, judge: none}
cells:
  real: {score: real}
  # At the preset's size. These share one model, which the preset's run then takes up.
  full: &full {steps: 4000}
  full-16-steps: {<<: *full, sampling_steps: 16}
  full-64-steps: {<<: *full, sampling_steps: 64}
  full-128-steps: {<<: *full, sampling_steps: 128}
  full-nucleus: {<<: *full, decoding: nucleus}
  full-greedy: {<<: *full, decoding: greedy}
  full-greedy-16-steps: {<<: *full, decoding: greedy, sampling_steps: 16}
  # The baseline's rate.
  rate-low: {score: baseline_loss, baseline_learning_rate: 5.0e-5}
  rate-middle: {score: baseline_loss, baseline_learning_rate: 2.0e-4}
  rate-high: {score: baseline_loss, baseline_learning_rate: 6.0e-4}
  rate-highest: {score: baseline_loss, baseline_learning_rate: 1.8e-3}
