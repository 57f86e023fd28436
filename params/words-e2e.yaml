# The model behind the E2E control tasks. The notebook control_tasks.ipynb writes its corpus.
preset: words
precision: fp32
