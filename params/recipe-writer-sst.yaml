# For recipe_search.ipynb: the writer of sentence-sst.yaml, and its repetition penalty.
# Both writers train for the same steps, so GPT-2 takes about twice as long.
records: ../book/results/recipe/writer-sst
n: 1000
base: {preset: quick, dataset: sst, train_limit: 0, encoder: e5_small, writer_steps: 520, hold_out: false, temperature: 0.95, oracle: gpt2, judge: bert}
cells:
  real: {score: real}
  distilgpt2: {writer: distilgpt2, writer_penalty: 1}
  distilgpt2-no-penalty: {writer: distilgpt2, writer_penalty: 0}
  distilgpt2-double-penalty: {writer: distilgpt2, writer_penalty: 2}
  gpt2: {writer: gpt2, writer_penalty: 1}
  gpt2-no-penalty: {writer: gpt2, writer_penalty: 0}
