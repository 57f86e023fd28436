# Token latents for pairs, at the width and depth of Lovelace et al. (2023). It needs a GPU, and has not been run.
preset: thesis
dataset: e2e
source_column: mr
hold_out: false
dim: 768
layers: 12
batch_size: 128
steps: 100000
schedule: cosine
guidance: 2.0
candidates: 5
device: cuda
