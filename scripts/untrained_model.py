"""Give a folder with a config.json and a tokenizer random weights, for timing without a network.

    python scripts/untrained_model.py bart-base-untrained

An encoder pass takes as long with any weights. Decoding doesn't: these never end a sentence.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM


def write_random_weights(folder: Path) -> None:
    if not (folder / "config.json").is_file():
        sys.exit(f"{folder} has no config.json. Copy in the model's own, and its tokenizer files.")
    if any(folder.glob("*.safetensors")) or any(folder.glob("*.bin")):
        sys.exit(f"{folder} has weights already, and is left as it is.")
    config = AutoConfig.from_pretrained(folder)
    kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    torch.manual_seed(0)
    kind.from_config(config).save_pretrained(folder)


if __name__ == "__main__":
    for name in sys.argv[1:] or sys.exit(__doc__):
        write_random_weights(Path(name))
