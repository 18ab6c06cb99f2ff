"""scikit-learn's checks for estimators. The MLPs pass them all, as its own do."""

import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

from fastnn.sklearn import MLPClassifier, MLPRegressor, TableClassifier, TableRegressor

# A table's model draws its held-out rows and batches from the rows, however they are weighted.
WEIGHT_IS_NO_REPEAT = "check_sample_weight_equivalence_on_dense_data"

CHECKS = [
    pytest.param(estimator, check, id=f"{kind.__name__}-{check.func.__name__}")
    for kind in (MLPClassifier, MLPRegressor, TableClassifier, TableRegressor)
    for estimator, check in estimator_checks_generator(kind(max_iter=100))
    if kind in (MLPClassifier, MLPRegressor) or check.func.__name__ != WEIGHT_IS_NO_REPEAT
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::fastnn.tables.TableWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)
