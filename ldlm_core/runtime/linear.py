"""Make scikit-learn's logistic regression in a way that every supported version accepts."""

from typing import Any


def logistic_regression(l2_penalty: float, **options: Any) -> Any:
    """Make an unfitted `LogisticRegression` with an L2 penalty of this strength.

    scikit-learn 1.10 replaces `C` with `alpha`, which is 1 / C. Python 3.11 can't install that
    version, so both names are needed.
    """
    from sklearn.linear_model import LogisticRegression  # slow to import

    has_alpha = "alpha" in LogisticRegression().get_params()
    strength = {"alpha": l2_penalty} if has_alpha else {"C": 1 / l2_penalty}
    return LogisticRegression(**strength, **options)
