"""scikit-learn's unpenalised logistic regression, which gives no standard errors."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.batches import one_at_a_time


def build(workload, variant):
    def logit(dataset, tolerance):
        model = LogisticRegression(C=np.inf, solver=variant, fit_intercept=False, tol=tolerance)
        return model.fit(dataset["X"], dataset["y"]).coef_[0], None

    return one_at_a_time(logit)
