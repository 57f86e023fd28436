# The same task with token latents, at a size for a CPU.
preset: laptop
dataset: e2e
source_column: mr
hold_out: false
