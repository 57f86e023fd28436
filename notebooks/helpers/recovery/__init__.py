"""These helpers run and report the recovery studies: sweeps on LSTMs or GPT-2, and probes."""
