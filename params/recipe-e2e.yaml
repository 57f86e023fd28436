# For recipe_search.ipynb. The recipe comes from SST; only the baseline's rate is searched again.
records: ../book/results/recipe/e2e
n: 500
base: {preset: tuned, dataset: e2e, steps: 60}
trials:
  rate-low: {score: baseline_loss, baseline_learning_rate: 5.0e-5}
  rate-middle: {score: baseline_loss, baseline_learning_rate: 2.0e-4}
  rate-high: {score: baseline_loss, baseline_learning_rate: 6.0e-4}
