"""What stands around an experiment: its notebook, its records and the benchmark."""
