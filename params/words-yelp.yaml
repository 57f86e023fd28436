# The model behind the Yelp transfer task. Its sentences are short, so a batch takes more of them.
preset: words
dataset: yelp
steps: 2400
batch_size: 160
precision: fp32
classifier: sentiment
