# For recipe_search.ipynb: how well the token heads of grid-flow.yaml read real latents, for its last
# training seed. After that grid, it trains nothing.
records: ../book/results/recipe/flow-heads
n: 500
unused: true
base: {preset: flow, dataset: e2e, precision: fp32, steps: 1000, seed: 2}
cells:
  t5_small-192x4-static: {score: round_trip, contextual: false}
  t5_small-192x4: {score: round_trip}
  t5_base-192x4: {score: round_trip, encoder: t5_base}
  distilbert-base-cased-192x4: {score: round_trip, encoder: distilbert/distilbert-base-cased}
  bert-base-cased-192x4: {score: round_trip, encoder: google-bert/bert-base-cased}
  distilroberta-192x4: {score: round_trip, encoder: distilroberta}
  roberta-base-192x4: {score: round_trip, encoder: FacebookAI/roberta-base}
  bart_base-192x4: {score: round_trip, encoder: bart_base}
