# T5 with a tuned decoder, behind a small denoiser.
dataset: sst
encoder: t5_small
dim: 128
layers: 2
class_conditioning: false
tune_decoder: true
sampling_repeats: 3
hold_out: false  # as in the committed records
judge: none
