"""Time the special functions and the samplers: `python -m benchmarks.numerics [special] [random]`.

Figures are nanoseconds an element, the best of several runs. Pin the process to one core (`taskset -c 0`),
since NumPy's figures are for one.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxmle.numerics import random as ours
from jaxmle.numerics.swaps import SWAPS

WIDE_VECTORS = {"xla_cpu_prefer_vector_width": 512}
DRAWS = 200_000
ROWS = (30, 200, 5_000, DRAWS)

# The name in jax.random, the name in NumPy's Generator, and the parameters.
SAMPLERS = [
    ("uniform", "random", ()),
    ("normal", "standard_normal", ()),
    ("exponential", "standard_exponential", ()),
    ("gamma", "standard_gamma", (0.5,)),
    ("gamma", "standard_gamma", (2.5,)),
    ("beta", "beta", (2.0, 3.0)),
    ("t", "standard_t", (5.0,)),
    ("poisson", "poisson", (4.0,)),
    ("poisson", "poisson", (100.0,)),
    ("binomial", "binomial", (20, 0.3)),
    ("binomial", "binomial", (1_000, 0.3)),
    ("negative_binomial", "negative_binomial", (2.0, 0.3)),
]


def nanoseconds(run: Callable[[], object], elements: int = DRAWS, repeats: int = 7) -> float:
    times = []
    for _ in range(repeats):  # the first run compiles, and is never the best
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return min(times) / elements * 1e9


def time_function(function: Callable[..., Array], operands: int) -> float:
    """Sum the function over each dataset, as a likelihood pass does."""
    # One array an operand: a kernel that takes two slices of one mapped array does not vectorise.
    data = list(jnp.asarray(np.random.default_rng(0).uniform(0.05, 0.95, (operands, DRAWS // 2_000, 2_000))))
    run = jax.jit(partial(lax.map, lambda rows: function(*rows).sum()), compiler_options=WIDE_VECTORS)
    return nanoseconds(partial(run, data))


def time_sampler(sampler: Callable[..., Array], params: tuple[float, ...], rows: int) -> float:
    """Draw one dataset for each key, with traced parameters, as a study does."""
    keys = jax.random.split(jax.random.key(0), DRAWS // rows)

    def study(keys: Array, *params: Array) -> Array:
        return lax.map(lambda key: sampler(key, *params, (rows,)), keys)

    run = jax.jit(study, compiler_options=WIDE_VECTORS)
    return nanoseconds(partial(run, keys, *map(float, params)), len(keys) * rows)


def special() -> None:
    print(f"{'ns an element':<16}{'jaxmle':>9}{'XLA':>9}")
    for name, swap in SWAPS.items():
        original = partial(lax.polygamma, 1.0) if name == "trigamma" else getattr(lax, name)
        operands = 2 if name == "pow" else 1
        print(f"{name:<16}{time_function(swap, operands):9.2f}{time_function(original, operands):9.2f}")


def random() -> None:
    columns = [*(f"n={rows}" for rows in ROWS), "NumPy", "jax.random"]
    print(f"{'ns a draw':<30}" + "".join(f"{column:>11}" for column in columns))
    generator = np.random.default_rng(0)
    for name, numpy_name, params in SAMPLERS:
        times = [time_sampler(getattr(ours, name), params, rows) for rows in ROWS]
        times.append(nanoseconds(partial(getattr(generator, numpy_name), *params, size=DRAWS)))
        if hasattr(jax.random, name):
            times.append(time_sampler(getattr(jax.random, name), params, 200))
        label = f"{name}({', '.join(map(str, params))})"
        print(f"{label:<30}" + "".join(f"{ns:11.1f}" for ns in times), flush=True)
    print("NumPy makes one big draw. jax.random draws datasets of n=200.")


if __name__ == "__main__":
    parts = {"special": special, "random": random}
    for part in sys.argv[1:] or parts:
        parts[part]()
