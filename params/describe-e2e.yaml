# The sentence model that describes E2E's meaning representations.
preset: quick
dataset: e2e
source_column: mr
train_limit: 0
hold_out: false
writer_steps: 1300
candidates: 3
writer_penalty: 1.0  # as in the committed records
