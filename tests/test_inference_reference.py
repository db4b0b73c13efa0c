"""Robust errors and profile intervals reproduce R's."""

import numpy as np
import pytest
from reference_models import MODELS
from test_reference_r import CASES, load

import jaxmle as jm

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason=f"R's reference fits are not at {CASES}")


@pytest.mark.parametrize("case", MODELS)
def test_errors_and_profiles_match_r(case):
    data, expected = load(case)
    fit = jm.fit(MODELS[case](data), data)
    assert fit.loglik == pytest.approx(expected["loglik"], abs=1e-6)
    for name, se in (expected.get("se_sandwich") or {}).items():
        np.testing.assert_allclose(fit.refit(cov="sandwich").se[name], se, rtol=1e-4)
    for name, se in (expected.get("se_cluster") or {}).items():
        ours, clusters = fit.refit(cluster=data[expected["cluster"]]).se[name], expected["n_clusters"]
        np.testing.assert_allclose(ours * np.sqrt(1 - 1 / clusters), se, rtol=1e-4)
    profiles = expected.get("profile_ci95") or {}
    ends = fit.confint(method="profile", parameters=list(profiles))
    for name, theirs in profiles.items():
        gaps = (np.array(ends[name]) - np.moveaxis(theirs, -1, 0)) / fit.se[name]
        np.testing.assert_allclose(gaps, 0, atol=1e-3, err_msg=name)
