# For recipe_search.ipynb: how the writer of sentence-e2e.yaml samples. The trials share one model.
records: ../book/results/recipe/sentence-e2e
n: 300
base: {preset: quick, dataset: e2e, hold_out: true, train_limit: 12000, writer_steps: 640, layers: 3, steps: 8000, judge: none}
cells:
  real: {score: real}
  base: {temperature: 0.9, top_p: 0.95, writer_noise: 0.05}
  cooler: {temperature: 0.75, top_p: 0.95, writer_noise: 0.05}
  noisier: {temperature: 0.9, top_p: 0.95, writer_noise: 0.3}
  warmer: {temperature: 1.0, top_p: 0.95, writer_noise: 0.05}
