"""The transcribed tables, through our code, against what the thesis says of them."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from book.helpers import published

TIMES = "seconds ~ task + lora + encoder_m + denoiser_m"


@pytest.fixture(scope="module")
def cells():
    return published.cells()


def test_the_regression_of_section_4_4_comes_back(cells):
    fit, stated = smf.ols(TIMES, cells).fit(), pd.Series(published.COEFFICIENTS)
    # Table 4.6 rounds its means, so the stated coefficients come back to a fraction of their error.
    assert ((fit.params - stated) / fit.bse).drop("Intercept").abs().max(skipna=False) < 0.12
    assert (len(cells), round(fit.rsquared, 2)) == (30, 0.91)


def test_the_regression_needs_the_tables_second_e2e_block_to_be_bart_base(cells):
    """As printed, that block is labelled BART-small."""
    printed = cells["encoder_m"].mask(cells.eval("task == 'e2e' and encoder == 'bart_base'"), 70)
    assert abs(smf.ols(TIMES, cells.assign(encoder_m=printed)).fit().params.iloc[1] + 3.2) > 1


def test_the_four_alignment_ratios_come_back(cells):
    main = cells.query("task == 'sst' and dim == 512 and layers == 10")
    ratios = main.set_index(["encoder", "lora"])["class_alignment"].round(2)
    stated = {("bart_base", 0): 1.52, ("bart_base", 1): 1.5, ("bart_small", 0): 1.38}
    assert ratios.to_dict().items() >= (stated | {("t5_small", 0): 1.18}).items()


def test_table_4_2_follows_from_table_a2(cells):
    cell = cells.query("task == 'e2e' and encoder == 'bart_base' and dim == 512 and lora == 1")
    row = cell.set_index("layers").loc[10, ["mauve", "diversity", "memorisation", "perplexity"]]
    assert row.tolist() == [0.74, 0.173, 0.853, 122.3]
    assert published.real_text().loc["sst", "mauve"] == 0.968
