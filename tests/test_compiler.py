"""The compiled value, score and Hessian equal plain autodiff's, on any likelihood."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from jax.scipy import special, stats
from numpy.testing import assert_allclose

import jaxmle as jm
from jaxmle.compiler.branches import best_branching
from jaxmle.compiler.likelihood import Dataset
from jaxmle.compiler.machine import compile_for_device, one_kernel
from jaxmle.compiler.objective import build_objective, lookup_objective, nested_objective
from jaxmle.compiler.translate import Translation
from jaxmle.runtime.reading import Column, read

N = 37
PARAMS = {"b": np.zeros(3), "s": jm.positive(1.0), "c": np.zeros(3)}
POINT = np.array([0.3, -0.2, 0.5, 1.3, 0.4, 0.9, 1.7])


def data_for(seed=0, scale=1.0):
    g = np.random.default_rng(seed)
    return {"X": g.normal(size=(N, 3)), "y": scale * g.gamma(2.0, size=N), "k": g.integers(0, 3, N)}


def both_ways(function, data, whole=False, weights=None, build=build_objective):
    """Whether the graph took the likelihood, and its expansion beside that of JAX's own autodiff."""
    model = jm.Model(**{"log_likelihood" if whole else "log_prob": function}, params=PARAMS)
    reading = read(model, tuple(Column(name, x.shape, x.dtype.kind) for name, x in data.items()), {})
    objective = build(reading.likelihood, N, weights is not None, True)
    dataset = Dataset(tuple(data[name].astype(s.dtype) for name, s in reading.columns.items()), weights)
    ours = compile_for_device(one_kernel(lambda x, d: objective.expand(x, objective.prepare(d))))(
        POINT, dataset
    )

    def total(x, data):
        terms = (function if whole else jax.vmap(function, (None, 0)))(model.space.unflatten(x), data)
        return jnp.sum(terms if weights is None else weights * terms)

    plain = jax.jit(lambda x, d: (total(x, d), jax.jacfwd(total)(x, d), jax.jacfwd(jax.jacfwd(total))(x, d)))
    return objective.compiled, ours, plain(POINT, data)


def assert_same(ours, plain):
    for a, b in zip(ours, plain, strict=True):
        assert np.isfinite(b).all()
        assert_allclose(a, b, rtol=1e-9, atol=1e-11 * np.abs(b).max() + 1e-12)


@jax.custom_jvp
def cube(x):
    return x**3


cube.defjvp(lambda x, t: (cube(*x), 3 * x[0] ** 2 * t[0]))


def _multivariate(p, r):
    root = jnp.tril(jnp.outer(p["c"], p["c"])) + p["s"] * jnp.eye(3)
    return stats.multivariate_normal.logpdf(r["X"], p["b"], root @ root.T)


def _linear_algebra(p, r):
    matrix = jnp.outer(r["X"], p["b"]) + jnp.diag(p["c"])[::-1]  # its pivots differ by row
    sign, size = jnp.linalg.slogdet(matrix)
    solved = jnp.linalg.solve(matrix, r["X"])[0] + jnp.linalg.solve(matrix, matrix.T)[0, 1]
    return sign * size + jnp.tanh(solved + jnp.linalg.inv(matrix[:2, 1:])[0, 1])


def _quadrature(p, r):
    nodes, weights = np.polynomial.hermite_e.hermegauss(7)
    terms = stats.poisson.logpmf(r["k"], jnp.exp(r["X"] @ p["b"] + p["s"] * nodes))
    return special.logsumexp(terms, b=weights / weights.sum())


def _ordered_logit(p, r):
    below = jnp.concatenate([jnp.zeros(1), jax.nn.sigmoid(p["c"][:2] - r["X"] @ p["b"]), jnp.ones(1)])
    return jnp.log(below[r["k"] + 1] - below[r["k"]])


BY_ROW = {
    "dot": lambda p, r: stats.norm.logpdf(r["y"], jnp.dot(p["b"], r["X"]), p["s"]),
    "sum of products": lambda p, r: stats.t.logpdf(r["y"], p["c"][2], (r["X"] * p["b"]).sum(), p["s"]),
    "by hand": lambda p, r: stats.logistic.logpdf(r["y"], p["b"][0] + p["b"][1] * r["X"][1], p["s"]),
    "two predictors": lambda p, r: stats.gamma.logpdf(
        r["y"], jnp.exp(r["X"] @ p["c"]), scale=jnp.exp(r["X"] @ p["b"])
    ),
    "softmax": lambda p, r: jax.nn.log_softmax(jnp.append(jnp.stack([p["b"], p["c"]]) @ r["X"], 0))[r["k"]],
    "ordered logit": _ordered_logit,
    "multivariate": _multivariate,
    "linear algebra": _linear_algebra,
    "quadrature": _quadrature,
    "sufficient": lambda p, r: (
        stats.gamma.logpdf(r["y"], p["s"], scale=p["c"][0]) + stats.poisson.logpmf(r["k"], p["s"])
    ),
    "negative factors": lambda p, r: jnp.log(p["b"][1] * -r["y"]) - p["s"] / r["y"],
    "tobit": lambda p, r: jnp.where(
        r["k"] == 0, stats.norm.logcdf(-r["X"] @ p["b"] / p["s"]), -(r["y"] ** p["s"])
    ),
    "cond": lambda p, r: lax.switch(r["k"], [jnp.sin, cube, jax.nn.softplus], r["X"] @ p["b"]),
    "short scan": lambda p, r: lax.scan(lambda h, x: (jnp.tanh(p["s"] * h + x), h), p["b"][0], r["X"])[
        1
    ].sum(),
    "rearranged": lambda p, r: (
        (jnp.cumsum(p["c"][::-1]).at[1].set(p["s"]) * jnp.pad(r["X"][:2], (1, 0)) ** 2).prod()
        + jnp.tile(p["b"], 2)[4] * r["y"]
    ),
    "powers of zero": lambda p, r: (
        (r["k"] / p["s"]) ** 2.0 + r["k"] ** p["s"] + (r["y"] / p["s"]) ** p["c"][0]
    ),
    "shared logarithms": lambda p, r: jnp.sin(
        jnp.log(-r["y"] / p["b"][1] / p["s"])
        + jnp.log(r["y"] * jnp.exp(r["X"] @ p["b"]))
        + (r["X"][0] * p["s"]) ** (r["k"] * 1.0)
        + (z := r["y"] + p["s"]) ** p["c"][0] * jnp.log(z) * z**-0.3
    ),
    "jitted": jax.jit(
        lambda p, r: -(jnp.abs(r["y"] - p["s"]) ** 1.5) + jnp.clip(r["X"] @ p["b"], -0.5, 0.5) ** 2
    ),
}


def _kalman(p, d):
    def step(carry, y):
        mean, cov, total = carry
        variance = cov[0, 0] + p["s"]
        gain, move = cov[:, 0] / variance, jnp.array([[p["b"][0], 1.0], [p["b"][1], 0.0]])
        total += stats.norm.logpdf(y, mean[0], jnp.sqrt(variance))
        cov = move @ (cov - jnp.outer(gain, cov[0])) @ move.T + jnp.eye(2)
        return (move @ (mean + gain * (y - mean[0])), cov, total), None

    return lax.scan(step, (jnp.zeros(2), p["s"] * jnp.eye(2), 0.0), d["y"])[0][2]


def _autoregression(p, d):
    e = d["y"] - d["X"] @ p["b"]
    first = stats.norm.logpdf(e[0], 0, p["s"] / jnp.sqrt(1 - p["c"][0] ** 2))
    return jnp.concatenate([first[None], stats.norm.logpdf(e[1:], p["c"][0] * e[:-1], p["s"])])


def _two_recurrences(p, d):
    last, errors = lax.scan(lambda e, y: (y - p["b"][0] * e,) * 2, 0.0, d["y"], reverse=True)
    _, variances = lax.scan(lambda h, e: (p["s"] + p["b"][2] * h + 0.1 * e**2, h), 1 + last**2, errors)
    return stats.norm.logpdf(errors, 0, jnp.sqrt(variances))


def _forward_algorithm(p, d):
    moves = jax.nn.log_softmax(jnp.stack([p["c"][:2], p["c"][1:] * p["b"][2]]))

    def step(forward, y):
        return special.logsumexp(forward[:, None] + moves, 0) + stats.norm.logpdf(y, p["b"][:2], p["s"]), None

    return special.logsumexp(lax.scan(step, moves[0], d["y"])[0])


def _concentrated_recurrence(p, d):
    errors = lax.scan(lambda e, y: (y - p["b"][0] * jnp.tanh(e),) * 2, p["c"][0] ** 2, d["y"])[1]
    return stats.t.logpdf(errors, p["s"], 0, jnp.sqrt((errors**2).mean()))


def _filtered(p, x, reverse=False):
    def step(h, x):
        return jnp.tanh(p["b"][0] * h + p["s"] * x), h * x

    return lax.scan(step, p["c"][0], x, reverse=reverse)[1]


@jax.custom_jvp
def _with_neighbour(x):
    return x[1:] * x[:-1]


_with_neighbour.defjvp(lambda x, t: (_with_neighbour(*x), t[0][1:] * x[0][:-1] + x[0][1:] * t[0][:-1]))


def _indexed_by_time(p, d):
    errors = d["y"] - d["X"] @ p["b"]

    def turn(t, carry):
        variance = p["s"] + p["c"][0] * carry[0] + errors[t - 1] ** 2 / t
        return variance, carry[1] + stats.norm.logpdf(errors[t], d["X"][t] @ p["c"], jnp.sqrt(variance))

    by_scan = lax.scan(lambda carry, t: (turn(t, carry), carry[0]), (1.0, 0.0), jnp.arange(N - 1, 0, -1))[1]
    return lax.fori_loop(2, N, turn, (p["s"], 0.0))[1] + jnp.log(by_scan).sum()


WHOLE = {
    "forward algorithm": _forward_algorithm,
    "a recurrence's sum in its rows": _concentrated_recurrence,
    "regression": lambda p, d: stats.norm.logpdf(d["y"], d["X"] @ p["b"] + p["c"][d["k"]], p["s"]),
    "concentrated": lambda p, d: -N / 2 * jnp.log((e := d["y"] - d["X"] @ p["b"]) @ e) - (p["c"] ** 2).sum(),
    "nested sums": lambda p, d: d["X"] @ p["b"] - jnp.log(jnp.exp(d["X"] @ p["c"]).mean()) * d["y"] ** p["s"],
    "trend": lambda p, d: -jnp.cosh(d["y"] - d["y"].mean() - p["b"][0] * jnp.arange(N) / N),
    "autoregression": _autoregression,
    "kalman": _kalman,
    "indexed by time": _indexed_by_time,
    "rolled rows": lambda p, d: jnp.roll(d["X"] @ p["b"], 1) * jnp.sin(d["y"] * p["s"]),
    "a first row of its own": lambda p, d: jnp.sin(jnp.append(p["s"], _filtered(p, d["y"][:-1])) * d["y"]),
    "burn-in": lambda p, d: _two_recurrences(p, d)[5:-3],
    "lagged states": lambda p, d: (h := _filtered(p, d["y"]))[1:] * h[:-1] * h[-1] + h[0] * h[3],
    "cumulative sum": lambda p, d: d["X"] @ p["b"] - jnp.log(jnp.cumsum(jnp.exp(d["X"] @ p["b"]))),
    "risk sets": lambda p, d: d["k"] * jnp.log(jnp.cumsum(jnp.exp(d["X"] @ p["b"])[::-1])[::-1]),
    "stable risk sets": lambda p, d: d["k"] * lax.cumlogsumexp(d["X"] @ p["b"], reverse=True),
    "cumulative matrix": lambda p, d: jnp.cumprod(jnp.cos(d["X"] * p["b"]), 0).cumsum(1)[:, 2] * d["y"],
    "maxima of rows": lambda p, d: jax.nn.log_softmax(e := d["X"] @ p["b"]) * d["y"] + jnp.sin(e).max() ** 2,
    "reversed rows": lambda p, d: (d["X"] @ p["b"])[::-1] * jnp.sin(d["y"] * p["s"]),
    "reversed recurrences": lambda p, d: (x := _two_recurrences(p, d))[::-1] * jnp.tanh(x) * d["y"],
    "two recurrences": _two_recurrences,
}
LEFT_TO_AUTODIFF = {
    "sort": lambda p, d: jnp.sort(d["y"] * p["s"] + d["X"] @ p["b"]) ** 2 * jnp.arange(N),
    "a rule across rows": lambda p, d: _with_neighbour(jnp.sin(d["X"] @ p["b"])),
    "the end of a recurrence on joined rows": lambda p, d: lax.scan(
        lambda h, x: (jnp.tanh(h * x + 1), None), p["s"], jnp.roll(d["X"] @ p["b"], 1)
    )[0],
    "a maximum of states": lambda p, d: _filtered(p, d["y"]).max() ** 2,
    "pairs of rows": lambda p, d: jnp.exp(-p["s"] * (d["y"][:, None] - d["y"]) ** 2).sum(1),
    "indexed rows": lambda p, d: (d["y"] * p["s"])[d["k"]] ** 2,
    "while": lambda p, d: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, jnp.sin(c[1] * p["s"])), (0, d["y"])
    )[1],
}


NODES, LOG_WEIGHTS = (x := np.polynomial.hermite_e.hermegauss(15))[0], np.log(x[1])


def _random_intercept(p, r):
    chance = jax.nn.sigmoid((r["X"] * p["b"])[:, None] + p["s"] * NODES)
    success = 1.0 * (r["k"] > np.arange(3))[:, None]
    terms = success * jnp.log(chance) + (1 - success) * jnp.log1p(-chance)
    return special.logsumexp(terms.sum(0) + LOG_WEIGHTS) + p["c"][r["k"]] ** 2


def _series(p, r):
    terms = np.arange(43) * (r["X"] @ p["b"]) - p["s"] * special.gammaln(np.arange(43.0) + 1)
    return r["k"] * p["c"][0] - terms.max() - jnp.log(jnp.exp(terms - terms.max()).sum())


def _history(p, r):
    series = jnp.sin(r["y"] * np.arange(24))
    return stats.norm.logpdf(series[1:], _filtered(p, series)[:-1] + p["b"][1] * series[:-1], p["s"]).sum()


LONG_ROWS = {"quadrature": _random_intercept, "series": _series, "history": _history}


@pytest.mark.parametrize(
    ("name", "fast"),
    [*((name, True) for name in LONG_ROWS), pytest.param("series", False, marks=pytest.mark.quick)],
)
def test_rows_with_a_long_axis(name, fast):
    build = lambda likelihood, *_: nested_objective(likelihood, fast)  # noqa: E731
    assert_same(*both_ways(LONG_ROWS[name], data_for(), False, np.arange(N) % 3.0, build)[1:])


def test_a_quadrature_keeps_its_nodes_once():
    model = jm.Model(_random_intercept, params=PARAMS)
    reading = read(model, tuple(Column(name, x.shape, x.dtype.kind) for name, x in data_for().items()), {})
    columns = Dataset(tuple(reading.columns.values()))
    kept, _ = jax.eval_shape(build_objective(reading.likelihood, N, False, True).prepare, columns)
    assert {value.shape for value in kept} == {(N,), (16,)}


@pytest.mark.parametrize("name", BY_ROW)
def test_usual_spellings_of_a_row(name):
    compiled, ours, plain = both_ways(BY_ROW[name], data_for())
    assert compiled
    assert_same(ours, plain)


@pytest.mark.quick
@pytest.mark.parametrize("name", [*WHOLE, *LEFT_TO_AUTODIFF])
def test_whole_datasets(name):
    compiled, ours, plain = both_ways((WHOLE | LEFT_TO_AUTODIFF)[name], data_for(), whole=True)
    assert compiled == (name in WHOLE)
    assert_same(ours, plain)


@pytest.mark.parametrize(
    ("function", "whole"), [(BY_ROW["sufficient"], False), (_two_recurrences, True), (_autoregression, True)]
)
def test_weights(function, whole):
    assert_same(*both_ways(function, data_for(), whole, np.arange(N) % 3.0)[1:])


def test_masked_rows_at_the_end_of_a_series_may_hold_nan():
    weights, clean = 1.0 * (np.arange(N) < 30), data_for()
    padded = clean | {"y": np.where(weights, clean["y"], np.nan)}

    def filtered(p, d):
        return lax.scan(
            lambda h, y: (jnp.tanh(p["s"] * h * y + p["b"][0]), -((y - h) ** 2)), p["c"][0], d["y"]
        )[1]

    assert_same(both_ways(filtered, padded, True, weights)[1], both_ways(filtered, clean, True, weights)[2])


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_that_look_up_a_few_of_many_parameters(weighted):
    def log_prob(p, r):
        effects = jnp.append(p["effects"], -p["effects"].sum()) * p["s"]
        mean = effects[r["a"]] - effects[r["b"]] + p["slopes"][r["a"] % 4] @ r["X"] + effects[0]
        return stats.t.logpdf(r["y"], 4, mean, p["s"])

    g = np.random.default_rng(0)
    data = data_for() | {name: g.integers(0, 111, N) for name in "ab"}
    data["b"][0] = data["a"][0]
    model = jm.Model(log_prob, params={"effects": np.zeros(110), "slopes": np.zeros((4, 3)), "s": 1.0})
    reading = read(model, tuple(Column(name, x.shape, x.dtype.kind) for name, x in data.items()), {})
    weights, point = np.arange(N) % 3.0 if weighted else None, g.uniform(0.1, 0.2, model.space.size)
    dataset = Dataset(tuple(data[name].astype(s.dtype) for name, s in reading.columns.items()), weights)
    ours = jax.jit(lookup_objective(reading.likelihood, N, fast=True).expand)(point, dataset)

    def total(x):
        return jax.vmap(log_prob, (None, 0))(model.space.unflatten(x), data) @ (
            weights if weighted else np.ones(N)
        )

    assert_same(ours, jax.jit(lambda x: (total(x), jax.grad(total)(x), jax.hessian(total)(x)))(point))


def test_a_lookup_that_fills_in_a_number_has_the_right_derivatives():
    def log_prob(p, r):
        return -((r["y"] - p["effects"].at[r["group"]].get(mode="fill", fill_value=0.0)) ** 2) / 2

    group, y = np.arange(222) // 2, np.random.default_rng(0).normal(size=222)  # the last is the reference
    fit = jm.fit(jm.Model(log_prob, params={"effects": np.zeros(110)}), {"group": group, "y": y})
    assert_allclose(fit.params["effects"], y.reshape(-1, 2).mean(1)[:110])
    assert_allclose(fit.se["effects"], 0.5**0.5)


def test_a_branch_not_taken_may_have_nan_derivatives():
    def log_prob(p, r):
        return jnp.where(r["X"][0] > 0, jnp.sqrt(r["X"][0] * p["s"]), p["b"][0] ** 2)

    assert_same(*both_ways(log_prob, data_for())[1:])


@pytest.mark.parametrize(("limit", "weights"), [(0.0, None), (2.0, np.arange(N) % 3.0)])
def test_a_where_on_the_parameters_takes_one_side(limit, weights):
    def log_prob(p, r):
        general = special.gammaln(r["y"] + p["s"]) * jnp.sin(r["X"] @ p["b"])
        separable = special.gammaln(p["c"][0]) * r["y"] - jnp.log(r["y"] * p["s"]) * jnp.exp(p["b"][1])
        return jnp.where(p["s"] > limit, general, separable + jnp.exp(-r["y"] * p["c"][1]) * (limit > 1))

    def whole(p, d):
        return jnp.where(p["s"] > limit, jnp.exp(d["X"] @ p["b"]), jnp.log(d["y"] + p["s"])).mean() * d["y"]

    model = jm.Model(log_prob, params=PARAMS)
    reading = read(model, tuple(Column(name, x.shape, x.dtype.kind) for name, x in data_for().items()), {})
    translation = Translation(reading.likelihood, N, weights is not None)
    assert best_branching(translation.graph, translation.root)
    assert_same(*both_ways(log_prob, data_for(), False, weights)[1:])
    assert_same(*both_ways(whole, data_for(), True, weights)[1:])


@pytest.mark.parametrize(
    "function", [lambda x, a: x**a, lambda x, a: jnp.log(x * a), lambda x, a: (x / a) ** a]
)
def test_restated_powers_keep_their_special_cases(function):
    model = jm.Model(lambda p, x: jnp.arctan(function(x, p["a"])), params={"a": 1.0})
    objective = build_objective(read(model, (Column(None, (1,), "f"),), {}).likelihood, 1, False, True)
    value = jax.jit(lambda x, a: objective.on(Dataset((x[None],)))(a[None]).value)
    for x, a in itertools.product(
        [0.0, 1.0, -1.0, 0.3, -2.5, 1e-30, np.inf], [0.0, 1.0, 2.0, -3.0, 0.5, -1.5]
    ):
        if a >= 0 or x not in (0, np.inf):  # -0 and -inf are not told from other numbers
            assert_allclose(
                value(jnp.float64(x), jnp.float64(a)),
                jnp.arctan(function(jnp.float64(x), jnp.float64(a))),
                1e-13,
                1e-15,
            )


def test_a_sum_of_squares_is_never_expanded():
    x = 1e9 + np.tile([-1.0, 1.0], 95)
    fit = jm.fit(jm.Model(lambda p, x: -((x - p["mean"]) ** 2), params={"mean": 1e9 + 5}), x)
    assert fit.loglik == pytest.approx(-190, abs=1e-9)


def test_sufficient_statistics_leave_no_rows_in_a_step():
    model = jm.Model(BY_ROW["sufficient"], params=PARAMS)
    reading = read(model, (Column("y", (N,), "f"), Column("k", (N,), "f")), {})
    prepared = jax.eval_shape(
        build_objective(reading.likelihood, N, False, True).prepare, Dataset((np.ones(N),) * 2)
    )
    assert {value.shape for value in prepared} == {()}


LEAVES = [
    lambda p, r: r["X"] @ p["b"],
    lambda p, r: p["c"][r["k"]],
    lambda p, r: p["s"],
    lambda p, r: r["y"] / p["s"],
    lambda p, r: jnp.log(r["y"] * p["c"][1]),
    lambda p, r: r["X"][2],
    lambda p, r: p["b"][1] * p["c"][2],
]
UNARY = [
    jnp.negative,
    jnp.sin,
    jnp.arctan,
    jnp.square,
    jnp.abs,
    jnp.arcsinh,
    jax.nn.sigmoid,
    jax.nn.softplus,
    cube,
    special.erf,
    lambda x: special.log_ndtr(jnp.tanh(x) * 5),
    lambda x: jnp.exp(-x * x),
    lambda x: jnp.log1p(x * x),
    lambda x: special.gammaln(0.5 + jnp.abs(x)),
    lambda x: special.digamma(1 + jnp.sin(x) ** 2),
    lambda x: jnp.sqrt(1 + x * x),
    lambda x: jnp.expm1(jnp.tanh(x)),
]
BINARY = [
    jnp.add,
    jnp.subtract,
    jnp.multiply,
    lambda a, b: a / (1 + b * b),
    lambda a, b: jnp.maximum(a, b + 0.01),
    lambda a, b: jnp.logaddexp(jnp.arcsinh(a), jnp.arcsinh(b)),
    lambda a, b: jnp.where(a > 0.1, b, a * b),
    lambda a, b: (1 + a * a) ** jnp.tanh(b),
    lambda a, b: special.xlogy(a, 1 + b * b),
    lambda a, b: lax.scan(lambda h, x: (jnp.tanh(h * x + a), None), a, jnp.stack([b, a]))[0],
]


def random_density(g, depth):
    if depth == 0:
        return g.choice(LEAVES)
    left, right = random_density(g, depth - 1), random_density(g, g.integers(depth))
    unary, binary = g.choice(UNARY), g.choice(BINARY)
    if g.random() < 0.35:
        return lambda p, r: unary(left(p, r))
    return lambda p, r: binary(left(p, r), right(p, r))


@settings(max_examples=16, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([1.0, 1e-12, 1e4]), st.booleans())
def test_random_densities(seed, scale, recurrent):
    inner = random_density(np.random.default_rng(seed), 3)

    def log_prob(p, r):
        return inner(p, r) + r["y"] * p["s"] / scale

    def through_time(p, d):
        return lax.scan(
            lambda h, r: (jnp.tanh(p["b"][0] * h + log_prob(p, r)), h * log_prob(p, r)), p["s"], d
        )[1]

    compiled, ours, plain = both_ways(
        through_time if recurrent else log_prob, data_for(seed, scale), recurrent
    )
    assert compiled
    assert_same(ours, plain)


ROW_MOVES = [
    lambda p, x: x[1:],
    lambda p, x: x[3:-2],
    lambda p, x: x[::-1],
    lambda p, x: x[:-1] * x[1:],
    lambda p, x: jnp.roll(x, 2) - x,
    lambda p, x: jnp.concatenate([p["c"][1:], x[:-2]]),
    lambda p, x: jnp.append(x, x[0]),
    lambda p, x: jnp.cumsum(x) / 9,
    lambda p, x: x - x.mean(),
    _filtered,
    lambda p, x: _filtered(p, x, reverse=True),
]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_random_moves_along_the_rows(seed):
    moves = np.random.default_rng(seed).choice(ROW_MOVES, 3)

    def log_likelihood(p, d):
        x = d["X"] @ p["b"]
        for move in moves:
            x = move(p, x)
        return jnp.sin(x + jnp.resize(d["y"], len(x)))

    assert_same(*both_ways(log_likelihood, data_for(), whole=True)[1:])
