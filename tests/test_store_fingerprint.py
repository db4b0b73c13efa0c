"""A function's signature: the same wherever it is the same function, and another wherever it is not."""

import argparse
import dataclasses
import functools
import types

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxmle as jm
from jaxmle.montecarlo.sameness.code import code_digest
from jaxmle.montecarlo.sameness.digests import array_digest, trace_digest
from jaxmle.montecarlo.store.fingerprint import differing_functions, signature

pytestmark = pytest.mark.quick

X = jax.ShapeDtypeStruct((3,), float)
SOURCE = """
import jax.numpy as jnp, numpy as np
WEIGHTS, OPTIONS = np.arange(3.0), {"floor": 1e-12}

class Scale:
    def __init__(self, by):
        self.by = by
    def __call__(self, x):
        return self.by * x

def helper(x, power=2):
    return sum([x**k for k in range(power)])

def make(shift, scale):
    def function(x):
        '''Words.'''
        value = jnp.log(jnp.maximum(x, OPTIONS["floor"])) + shift  # a comment
        if x.ndim > 0 and not shift < 0:
            value = jnp.where(x < 50, value, -x)[0:3]
        return jnp.sum(scale(helper(value)) @ WEIGHTS, axis=None)
    return function

function = make(0.25, Scale(3.0))
"""


def defined(source, file="model.py"):
    scope = {"__name__": "__main__", "__file__": file}
    exec(compile(source, file, "exec"), scope)
    return signature(scope["function"], (X,))


def test_the_digest_of_code_is_the_same_under_every_python():
    # Stores hold this digest, so a change to it refuses them all.
    assert defined(SOURCE)["code"] == "4bd834a89528fbd144c6b37813bd1f8e"


def test_paths_layout_and_names_do_not_count():
    other = "\n\n" + SOURCE.replace("value", "y").replace("Words", "More").replace("a comment", "\n")
    assert defined(other.replace("helper", "aid"), "/elsewhere/other.py") == defined(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.25", "0.2500001"),
        ("Scale(3.0)", "Scale(4.0)"),
        ("self.by * x", "self.by + x"),
        ("1e-12", "1e-13"),
        ("np.arange(3.0)", "np.ones(3)"),
        ("power=2", "power=3"),
        ("x < 50", "x <= 50"),
        ("x < 50", "x < 60"),
        ("jnp.log(", "jnp.log1p("),
        ("-x", "x"),
    ],
)
def test_any_change_shows_in_the_trace_and_in_the_code(old, new):
    before, after = defined(SOURCE), defined(SOURCE.replace(old, new))
    assert before["trace"] != after["trace"]
    assert before["code"] != after["code"]


@pytest.mark.parametrize(
    ("old", "new"),
    [("a or b", "a and b"), ("a in b", "a not in b"), ("a is None", "a is not None"), ("a - b", "b - a")],
)
def test_logic_and_order_count_within_one_python(old, new):
    def described(body):
        function = eval(f"lambda a, b: {body}", {"__name__": "__main__"})
        return {"tracer": None, "functions": {"f": signature(function)}, "dataset": None}

    assert any(differing_functions(described(old), described(new)))
    assert not any(differing_functions(described(old), described(old)))


def test_across_library_versions_the_code_and_the_values_decide():
    def found(tracer="new", trace="b", code="c", value=1.0):
        old, new = (
            {"tracer": t, "functions": {"f": {"trace": r, "code": c}}, "dataset": [v, "-inf"]}
            for t, r, c, v in (("old", "a", "c", 1.0), (tracer, trace, code, value))
        )
        return list(differing_functions(old, new))

    assert found() == found(value=1 + 1e-12) == found(trace="a", code="d") == []
    assert found(tracer="old") == found(code="d") == ["f has other code or constants"]
    assert "draws other datasets" in found(value=1.001)[0]


def test_a_familys_own_constants_count_but_for_reading_another_releases_store():
    def described(high, release):
        model = jm.families.truncated(jm.families.normal(), 0.0, high)
        return {"tracer": {"jaxmle": release}, "functions": {"f": signature(model.log_prob)}, "dataset": None}

    old = described(40.0, "old")
    assert not any(differing_functions(old, described(40.0, "new")))
    assert any(differing_functions(old, described(50.0, "new")))
    assert any(differing_functions(old, described(50.0, "old"), to_read=True))
    assert not any(differing_functions(old, described(50.0, "new"), to_read=True))


def test_what_a_trace_hides_is_known_by_its_code():
    def with_slope(slope):
        function = jax.custom_jvp(lambda x: x)
        function.defjvp(lambda x, dx: (x[0], slope * dx[0]))
        return function

    def on_the_host(power):
        return lambda x: jax.pure_callback(lambda x: x**power, X, x)

    def in_a_module(power):
        module = types.ModuleType("mine")
        module.POWER = power
        return lambda x: np.asarray(x) ** module.POWER

    for make in (with_slope, on_the_host, in_a_module, optax.adam, jm.newton):
        first, same, other = (signature(make(value), (X,)) for value in (2.0, 2.0, 3.0))
        assert first["trace"] is None
        assert first == same != other


@pytest.mark.parametrize(
    "kind", [dict, argparse.Namespace, dataclasses.make_dataclass("Settings", ["alpha", "reps"])]
)
def test_of_a_scripts_settings_only_those_in_use_count(kind):
    def rejects(alpha, reps):
        settings = kind(alpha=alpha, reps=reps)
        return code_digest(
            (lambda p: p < settings["alpha"]) if kind is dict else lambda p: p < settings.alpha
        )

    assert rejects(0.05, 100) == rejects(0.05, 200) != rejects(0.01, 200)


def test_a_counter_is_no_constant():
    calls, tally, total = [], {"calls": 0}, 0

    class Counted:
        count = 0

        def __call__(self):
            self.count += 1

    def function():
        nonlocal total
        calls.append(1)
        tally["calls"] += 1
        total += 1
        counted()

    counted = Counted()
    before = code_digest(function)
    function()
    assert code_digest(function) == before


def test_a_function_keeps_its_digest_on_the_way_to_a_worker():
    model = jm.families.truncated(jm.families.normal(), 0.0, 2.0)
    function = functools.partial(lambda fits, data, k: jm.fit_batch(model, data[:, :k]).loglik, k=3)
    assert code_digest(cloudpickle.loads(cloudpickle.dumps(function))) == code_digest(function)


def test_the_last_bits_of_a_computed_constant_do_not_count():
    values = np.random.default_rng(0).normal(size=100)
    assert array_digest(values) == array_digest(np.nextafter(values, 9)) != array_digest(values * (1 + 1e-9))
    assert trace_digest(lambda x: jnp.exp(x) * 0.3, X) == trace_digest(lambda x: jnp.exp(x) * (0.1 + 0.2), X)
