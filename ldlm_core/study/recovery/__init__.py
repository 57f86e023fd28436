"""Studies of sentence recovery: sweeps over its settings, and probes of the sentence space."""
