"""From a trained model to text: sampling, editing, guides, decoding and the baseline."""
