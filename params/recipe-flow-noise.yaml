# For recipe_search.ipynb: the same search of the flow's noise level for each family of encoders.
records: ../book/results/recipe/flow-noise
n: 500
unused: true
base: {preset: flow, dataset: e2e, steps: 800, precision: fp32}
cells:
  t5: &levels {vary: {noise_level: [1.8, 2.3, 2.8]}}
  static: {<<: *levels, contextual: false}
  bert: {<<: *levels, encoder: distilbert/distilbert-base-cased}
  roberta: {<<: *levels, encoder: distilroberta}
  bart: {<<: *levels, encoder: bart_base}
