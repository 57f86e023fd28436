# For recipe_search.ipynb: how the writer of sentence-sst.yaml samples. The trials share one model.
records: ../book/results/recipe/sentence-sst
n: 300
base: {preset: quick, dataset: sst, train_limit: 0, encoder: e5_small, writer_steps: 520, hold_out: false, judge: none}
cells:
  real: {score: real}
  base: {temperature: 0.9, top_p: 0.95, writer_noise: 0.05}
  cooler: {temperature: 0.75, top_p: 0.95, writer_noise: 0.05}
  noisier: {temperature: 0.9, top_p: 0.95, writer_noise: 0.3}
  warmer: {temperature: 1.0, top_p: 0.95, writer_noise: 0.05}
  warmer-noisier: {temperature: 1.0, top_p: 0.95, writer_noise: 0.2}
  between: {temperature: 0.95, top_p: 0.95, writer_noise: 0.05}
