"""Ready models, with no start given, reproduce R's fits of classic data sets."""

import json

import numpy as np
import pandas as pd
import pytest
from test_reference_r import CASES, NEEDS_RANDOM_EFFECTS, assert_matches, load, pytestmark  # noqa: F401

import jaxmle as jm
from jaxmle import families as fam

REGRESSIONS = {
    "beta_reg_gasoline": "beta",
    "gamma_reg_trees": "gamma",
    "logistic_birthwt": "logistic",
    "multinomial_housing": "multinomial",
    "negbin_reg_quine": "negative_binomial",
    "ordered_logit_housing": "ordered_logit",
    "poisson_epil": "poisson",
    "poisson_offset_insurance": "poisson",
    "probit_swisslabor": "probit",
    "tobit_affairs": "tobit",
    "weibull_aft_lung": "weibull",
    "zip_biochemists": "zero_inflated_poisson",
}
FAMILIES = {
    "ar1_lh": fam.arma(1, 0),
    "arma11_lakehuron": fam.arma(1, 1),
    "beta_swiss": fam.beta(),
    "gamma_precip": fam.gamma(),
    "gev_portpirie": fam.gev(),
    "lognormal_rivers": fam.lognormal(),
    "negbin_toxocara": fam.negative_binomial(),
    "normal_mixture_faithful": fam.mixture(fam.normal(), 2),
    "student_t_sp500": fam.student_t(),
    "weibull_groundbeef": fam.weibull(),
}


def in_our_terms(expected, errors="se"):
    p, se = dict(expected["params"]), dict(expected[errors])
    if "size" in p:
        size = p.pop("size")
        p["alpha"], se["alpha"] = 1 / size, se["size"] / size**2
        if "mu" in p:
            p["mean"], se["mean"] = p.pop("mu"), se["mu"]
    for ours, theirs in {
        "beta": ["beta_1", "beta_2"],
        "loc": ["mu1", "mu2"],
        "scale": ["sigma1", "sigma2"],
    }.items():
        if theirs[0] in p:
            p[ours], se[ours] = ([values.pop(name) for name in theirs] for values in (p, se))
    if "weight" in p:
        p["weights"], se["weights"] = [p["weight"], 1 - p.pop("weight")], se["weight"]
    return p, se


def raw(case):
    expected = json.loads((CASES / case / "expected.json").read_text(encoding="utf-8"))
    frame = pd.read_csv(CASES / case / "raw.csv")
    for name, levels in (expected.get("factor_levels") or {}).items():
        frame[name] = pd.Categorical(frame[name], levels)
    return frame, expected


def test_every_case_has_a_ready_model():
    cases = {path.parent.name for path in CASES.glob("*/expected.json")}
    assert cases == {*REGRESSIONS, *FAMILIES, "gls_lakehuron"} | NEEDS_RANDOM_EFFECTS


@pytest.mark.parametrize("case", FAMILIES)
def test_family_matches_r(case):
    data, expected = load(case)
    assert_matches(jm.fit(FAMILIES[case], data), expected["loglik"], *in_our_terms(expected))


@pytest.mark.parametrize("case", REGRESSIONS)
def test_formula_matches_r(case):
    frame, expected = raw(case)
    fit = jm.regress(expected["formula"], frame, family=REGRESSIONS[case])
    assert_matches(fit, expected["loglik"], *in_our_terms(expected))


def test_clustered_survival_matches_r():
    frame, expected = raw("weibull_aft_lung")
    fit = jm.regress("time ~ age + sex + ph_ecog", frame, "weibull", event="event", cluster="inst")
    groups = frame["inst"].nunique()
    errors = np.multiply(expected["se_cluster"]["beta"], np.sqrt(groups / (groups - 1)))
    np.testing.assert_allclose(fit.se["beta"], errors, rtol=1e-4)


def test_linear_gaussian_on_a_formulas_design_matches_r():
    frame, expected = raw("gls_lakehuron")
    columns = jm.regress(expected["formula"], frame).columns_for()
    fit = jm.fit(fam.linear_gaussian(columns["X"], load("gls_lakehuron")[0]["Sigma"]), columns["y"])
    assert_matches(
        fit, expected["loglik"], {"theta": expected["params"]["beta"]}, {"theta": expected["se"]["beta"]}
    )
