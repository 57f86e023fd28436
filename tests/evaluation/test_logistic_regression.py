import numpy as np
import pytest
from scipy.special import expit

from ldlm_core.evaluation.metrics import logistic_regression


@pytest.mark.filterwarnings("error")  # scikit-learn 1.10 warns of `C`
def test_the_fit_is_the_optimum_of_the_log_loss_under_the_given_penalty():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 3))
    y = x[:, 0] + random.normal(size=200) > 0
    model = logistic_regression(30, tol=1e-10).fit(x, y)
    (weights,) = model.coef_
    gradient = x.T @ (expit(x @ weights + model.intercept_) - y) + 30 * weights
    np.testing.assert_allclose(gradient, 0, atol=1e-3)
