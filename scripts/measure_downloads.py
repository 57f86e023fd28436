"""Record the size of each pretrained model with a short name that this machine has downloaded."""

from pathlib import Path

from ldlm_core.models.files import write_record
from ldlm_core.models.pretrained import SHORT_NAMES, find_model, is_downloaded


def main() -> None:
    """Write book/results/downloads.json."""
    folders = {
        name: find_model(setting, name).folder
        for setting, names in SHORT_NAMES.items()
        for name in names
        if is_downloaded(setting, name)
    }
    sizes = {
        name: sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e9
        for name, folder in sorted(folders.items())
    }
    write_record(Path(__file__).parents[1] / "book/results/downloads.json", {"gb": sizes})


if __name__ == "__main__":
    main()
