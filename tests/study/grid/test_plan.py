import shutil
from collections import Counter
from pathlib import Path

import pytest

from ldlm_core import Config, InputError
from ldlm_core.models.files import read_record, write_record
from ldlm_core.models.pretrained import Pretrained
from ldlm_core.study.collect import collect
from ldlm_core.study.experiment.keys import scoring_folder
from ldlm_core.study.grid.plan import check_names_are_free, is_record_of, read_grid

PARAMS = Path(__file__).parents[3] / "params"


def refusal(tmp_path, text):
    (tmp_path / "grid.yaml").write_text(text)
    with pytest.raises(InputError) as caught:
        read_grid(tmp_path / "grid.yaml")
    return str(caught.value)


def test_the_thesis_grid_has_the_published_counts():
    cells = read_grid(PARAMS / "grid-thesis.yaml").cells.values()
    assert Counter(cell.dataset for cell in cells) == {"sst": 18, "e2e": 12}
    assert {(cell.steps, cell.oracle) for cell in cells} == {(50_000, "gpt2-large")}
    assert {cell.replace(lora=not cell.lora) for cell in cells} == set(cells)


def test_our_grids_can_share_a_results_folder():
    grids = [read_grid(file) for file in PARAMS.glob("grid-*.yaml")]
    cells = [item for grid in grids for item in grid.cells.items()]
    assert len(dict(cells)) == len(cells)
    for name, cell in cells:
        size = f"{cell.dim}x{cell.layers}" + "-lora" * cell.lora
        encoder = cell.encoder.rpartition("/")[2]
        assert name.startswith((f"{cell.dataset}-{encoder}-{size}", "control-"))


def test_a_cell_overrides_the_base_which_overrides_the_preset(tmp_path):
    (tmp_path / "mine.yaml").write_text("""
base: {preset: smoke, dataset: demo, dim: 128, learning_rate: 1e-4}
cells:
  plain:
  wide: &wide {dim: 192}
  deep: {<<: *wide, layers: 3}
  unset: {dim: null}
""")
    grid = read_grid(tmp_path / "mine.yaml")
    sizes = {name: (cell.dim, cell.layers) for name, cell in grid.cells.items()}
    assert sizes == {"plain": (128, 1), "wide": (192, 1), "deep": (192, 3), "unset": (64, 1)}
    assert (grid.name, grid.cells["plain"].learning_rate) == ("mine", 1e-4)


def test_all_problems_come_at_once(tmp_path):
    message = refusal(
        tmp_path,
        """
bass: {}
cells:
  a: {dataset: sst}
  a: {dataset: e2e}
  A: {dataset: demo}
  ../up: {dataset: demo, seed: 1}
  1.10: {dataset: demo, seed: 2}
  typo: {dataset: demo, encodr: t5_small, dim: 100}
  default: {}
  named: {dataset: auto, seed: 1}
  pinned: {dataset: demo, seed: 3, device: "cuda:1"}
  lost: {dataset: sts}
  listed: [1]
  same: {dataset: e2e, encoder: facebook/bart-base, steps: 2000, device: cpu, lora_rank: 2}
""",
    )
    for expected in (
        "Did you mean 'base'?",
        "'a' is given again on line 5",
        "a and A would share a folder",
        "'../up' can't name a folder",
        "Put it in quotes",
        "typo: There is no parameter 'encodr'. Did you mean 'encoder'?",
        "typo: dim=100 can't be used",
        "default, named: dataset is auto",
        "pinned: device='cuda:1' names a GPU",
        f"lost: dataset: there is no file or folder at {tmp_path / 'sts'}",
        "listed must hold settings",
        "a and same have the same settings",
    ):
        assert expected in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is not a grid"),
        ("cells: {a: {dim: 1}", "is not valid YAML"),
        ("base: {dataset: demo}", "It needs cells"),
        ("{base: {dataset: demo, step: 1}, cells: {a: , b: }}", "Every cell: There is no param"),
    ],
)
def test_a_file_that_is_no_grid_is_refused(tmp_path, text, expected):
    assert refusal(tmp_path, text).count(expected) == 1


def test_paths_start_from_the_grid_file(write_grid, tiny, tmp_path, monkeypatch):
    file = Path(write_grid({"a": {}}, dataset="../text.txt", encoder="models/bart", oracle="gpt2"))
    (tmp_path / "text.txt").touch()
    shutil.copytree(tiny["bart"], tmp_path / "models" / "bart")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="in the current folder, not beside the grid"):
        read_grid(file)
    (tmp_path / "models").rename(file.parent / "models")
    (file.parent / "gpt2").mkdir()
    cell = read_grid("params/study.yaml").cells["a"]
    assert Path(cell.dataset).samefile(tmp_path / "text.txt")
    assert (cell.encoder, cell.oracle) == (str(file.parent / "models" / "bart"), "gpt2")


def test_a_folder_is_named_without_loading_or_writing(
    base, finished_run, tmp_path, monkeypatch, caplog
):
    monkeypatch.delattr(Pretrained, "load")
    caplog.clear()
    folder = scoring_folder(Config(**base, device="cuda"))
    assert folder.parts[-2:] == finished_run.scoring_path.parts[-2:]
    assert not list(tmp_path.iterdir())
    assert not caplog.records


def test_lists_make_the_cells(tmp_path):
    (tmp_path / "grid.yaml").write_text(
        "base: {dataset: demo, seed: [0, 1], extra_metrics: [copied]}\n"
        "cells: {a: {schedule: [tan, cosine]}, b: {seed: 5}}"
    )
    cells = read_grid(tmp_path / "grid.yaml").cells
    assert {name: (cell.seed, cell.schedule) for name, cell in cells.items()} == {
        **{f"a-seed_{n}-schedule_{s}": (n, s) for n in (0, 1) for s in ("tan", "cosine")},
        "b": (5, Config().schedule),
    }


def test_an_absurd_product_is_refused_at_once(tmp_path):
    lists = ", ".join(f"{name}: {list(range(1000))}" for name in ("seed", "steps", "layers"))
    assert "1,000,000,000 cells" in refusal(tmp_path, f"base: {{{lists}}}")


def test_a_record_stands_for_the_same_settings_only(config, finished_run, tmp_path):
    (record,) = collect([finished_run.path], tmp_path, "a")
    assert is_record_of(config.replace(device="auto", checkpoint_seconds=1), record)
    for change in ({"seed": 1}, {"samples": 11}, {"train_limit": 64}, {"classifier": "auto"}):
        assert not is_record_of(config.replace(**change), record)

    result = read_record(record / "result.json")
    result["config"] |= {"encoder": "bart_small", "classifier": "sentiment"}
    result["provenance"]["encoder_revision"] = 40 * "a"
    write_record(record / "result.json", result)
    unfetched = config.replace(encoder="lucadiliello/bart-small", classifier="auto")
    assert is_record_of(unfetched, record)
    (record / "result.json").write_text("{")
    assert not is_record_of(unfetched, record)


def test_the_books_records_stand_for_their_cells():
    """They were stored by an earlier release, and name no scoring version."""
    grid, results = read_grid(PARAMS / "grid-answers.yaml"), PARAMS.parent / "book/results"
    check_names_are_free(grid, results)
    name = "sst-t5_small-384x2-seed_0"
    assert is_record_of(grid.cells[name], results / "runs" / name)
