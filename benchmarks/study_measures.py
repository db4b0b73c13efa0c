"""What `summary` and `consistency` add to a study: `python -m benchmarks.study_measures [--reps N]`."""

from __future__ import annotations

import argparse
import time

import jax
import numpy as np

import jaxmle as jm


def _draw_logit(key, params, n):
    for_x, for_y = jax.random.split(key)
    X = jm.random.normal(for_x, (n, 5))
    return {"X": X, "y": 1.0 * (jax.random.uniform(for_y, (n,)) < jax.nn.sigmoid(X @ params["beta"]))}


def _logit(params, row):
    eta = row["X"] @ params["beta"]
    return row["y"] * eta - jax.nn.softplus(eta)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reps", type=int, default=100_000)
    parser.add_argument("--n", type=int, default=200)
    args = parser.parse_args()
    logit = jm.Model(_logit, params={"beta": np.zeros(5)}, sample=_draw_logit)
    cases = {
        "gamma": (jm.families.gamma(), {"shape": 2.5, "rate": 1.5}),
        "Student t": (jm.families.student_t(), {"loc": 0, "scale": 1, "df": 4}),
        "logit": (logit, {"beta": [0.5, -0.5, 0.2, 0, 1]}),
    }
    print(f"{'model':10} {'run':5} {'study s':>9} {'measures s':>11} {'added':>6}")
    for name, (model, truth) in cases.items():
        for seed, run in enumerate(["first", "warm", "warm"]):
            began = time.perf_counter()
            study = jm.study(model, truth, n=args.n, reps=args.reps, seed=seed, progress=False)
            fitted = time.perf_counter()
            study.summary()
            study.consistency(0.3)
            fitting, measuring = fitted - began, time.perf_counter() - fitted
            print(f"{name:10} {run:5} {fitting:9.3f} {measuring:11.3f} {measuring / fitting:6.0%}")


if __name__ == "__main__":
    main()
