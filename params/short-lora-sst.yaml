# The run short-naive-sst: 100 adapting steps are enough for the naive objective to collapse.
dataset: sst
train_limit: 2000
class_conditioning: false
steps: 250
warmup_steps: 25
lora: true
encoder_objective: naive
adapt_share: 0.4
sampling_repeats: 1
hold_out: false  # as in the committed records
