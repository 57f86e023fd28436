import json

import pytest
from IPython.core.interactiveshell import InteractiveShell

from ldlm_core import InputError
from ldlm_core.study import notebook
from ldlm_core.study.notebook import copy_notebooks

PARAMETERS = "# Parameters\nsampling_steps = 25  # Its meaning\nseed = None  # Its meaning"


@pytest.fixture
def run_all():
    """Run cells and then the check, as Run All does in one Jupyter kernel."""
    shell = InteractiveShell.instance()

    def run(*cells):
        for cell in cells:
            shell.run_cell(cell, store_history=True)
        return notebook.read_parameters(shell.user_ns, ["sampling_steps", "seed"])

    yield run
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("has_run_before", [False, True])
@pytest.mark.parametrize(
    "cells",
    [
        [f"{PARAMETERS}\nsampling_step = 50"],
        [f"sampling_step = 50\n{PARAMETERS}"],
        [PARAMETERS, "# Parameters\nSampling_steps = 50"],  # as papermill injects it
    ],
)
def test_a_misspelt_parameter_is_refused_until_it_is_corrected(run_all, cells, has_run_before):
    if has_run_before:
        run_all(PARAMETERS)
    for _ in range(2):
        with pytest.raises(InputError, match="Did you mean 'sampling_steps'"):
            run_all(*cells)
    assert run_all(PARAMETERS) == {"sampling_steps": 25, "seed": None}


def test_an_unknown_parameter_is_refused_though_it_resembles_none(run_all):
    with pytest.raises(InputError, match=r"no parameter 'epochs'.*no parameter 'LR'"):
        run_all(PARAMETERS, "# Parameters\nepochs = 3\nLR = 0.1")


def test_a_corrected_syntax_error_leaves_no_trace(run_all):
    assert run_all("# Parameters\nseed = [1  # Unbalanced", PARAMETERS)["sampling_steps"] == 25


def test_a_parameter_may_be_set_above_the_heading(run_all):
    assert run_all("seed = 3\n# Parameters\nsampling_steps = 25")["seed"] == 3


def test_a_users_variables_are_never_lost(run_all):
    run_all("import os", PARAMETERS)
    assert run_all("texts = ['Mine.']", PARAMETERS)["sampling_steps"] == 25
    with pytest.raises(InputError, match="call it _seeds"):
        run_all("seeds = [1, 2]", PARAMETERS)
    variables = InteractiveShell.instance().user_ns
    assert (variables["texts"], variables["_seeds"]) == (["Mine."], [1, 2])


def test_a_users_copy_of_a_notebook_is_never_overwritten(tmp_path):
    first, *_ = copy_notebooks(tmp_path)
    first.write_text("mine")
    assert all(copy.exists() for copy in copy_notebooks(tmp_path))
    assert first.read_text() == "mine"


def test_a_syntax_error_in_parameters_stops_the_run():
    cells = ["# Parameters\nsteps = 5", "# Parameters\ndataset = my file.csv", "# Set-up"]
    with pytest.raises(InputError, match="Line 2 of the Parameters cell"):
        notebook.read_parameters({"In": cells, "steps": 5}, "steps In")


def test_a_copy_has_its_values_in_its_one_parameters_cell(tmp_path):
    notebook.copy_with_parameters(copy := tmp_path / "inspect_samples.ipynb", {"run": "a  #'b"})
    cells = ["".join(cell["source"]) for cell in json.loads(copy.read_text())["cells"]]
    (code,) = (cell for cell in cells if cell.startswith("# Parameters"))
    exec(code, values := {})
    assert (values["run"], values["device"]) == ("a  #'b", "auto")
