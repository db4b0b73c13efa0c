"""Time the bootstrap and profile intervals against their peers: `python -m benchmarks.inference`.

Every contender is warm, in a fresh process. A peer runs on one core and is credited with all of them.
"""

import argparse

import numpy as np

from benchmarks import machine, workloads
from benchmarks.isolation import isolated
from benchmarks.meters import best_time
from benchmarks.tables import markdown

T_START = (0.0, 1.0, 5.0)  # location, scale and degrees of freedom


def warm(function):
    return function(), best_time(function, budget=2.0)


def our_bootstrap(data, reps):
    import jaxmle as jm

    fit = jm.fit(jm.Model(workloads.logit, params={"beta": np.zeros(data["X"].shape[1])}), data)
    return warm(lambda: fit.bootstrap(reps).params["beta"])


def statsmodels_bootstrap(data, reps):
    from statsmodels.discrete.discrete_model import Logit

    X, y = data["X"], data["y"]
    start, rng = Logit(y, X).fit(disp=False).params, np.random.default_rng(0)

    def refit():
        rows = rng.integers(0, len(y), len(y))
        model = Logit(y[rows], X[rows], check_rank=False, hasconst=True)
        return model.fit(start, method="newton", tol=1e-4, disp=False, skip_hessian=True).params

    return warm(lambda: np.array([refit() for _ in range(reps)]))


def our_profiles(xs):
    import jaxmle as jm

    loc, scale, df = T_START
    model = jm.Model(
        workloads.student, params={"loc": loc, "scale": jm.positive(scale), "df": jm.positive(df)}
    )

    def run():
        fits = jm.fit_batch(model, xs)
        return np.stack([*fits.interval_ends(method="profile"), fits.flat.se], -1)

    return warm(run)


def minos_profiles(xs):
    from iminuit import Minuit

    from benchmarks.contenders.with_iminuit import LIMITS, student

    cost = None
    minuit = Minuit(lambda p: cost(p), T_START)
    minuit.errordef, minuit.errors, minuit.strategy = Minuit.LIKELIHOOD, 0.1, 0
    minuit.limits = [LIMITS[kind] for kind in ("real", "positive", "positive")]

    def ends(x):
        nonlocal cost
        cost = student(x)
        if not minuit.reset().migrad().valid:
            return np.full((3, 2), np.nan)
        errors = minuit.minos(cl=0.95).merrors.values()
        return np.array(minuit.values)[:, None] + [(error.lower, error.upper) for error in errors]

    return warm(lambda: np.array([ends(x) for x in xs]))


def race(job, peer, target, ours, theirs, args, agreement):
    (mine, seconds), (other, slower) = isolated(ours, *args), isolated(theirs, *args, one_core=True)
    slower /= machine.cores()
    ratio = slower / seconds
    verdict = f"{target}×: {'met' if ratio >= target else 'missed'}"
    return [job, f"{seconds:.3f}", f"{slower:.3f} ({peer})", f"{ratio:.1f}×", verdict, agreement(mine, other)]


def errors_agree(mine, other):
    gap = np.abs(mine.std(0) / other.std(0) - 1).max()
    return f"errors differ by at most {gap:.1%}; by chance, about {len(mine) ** -0.5:.1%} each"


def ends_agree(mine, other):
    close = np.abs(mine[..., :2] - other) < 0.02 * mine[..., 2:]
    missing = np.isnan(mine[..., :2]).sum()
    return f"{close.mean():.1%} of ends within 0.02 standard errors; {missing} of ours missing"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resamples", type=int, default=2000)
    parser.add_argument("--datasets", type=int, default=1000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    logit = {name: x[0] for name, x in workloads.draw_logit(rng, 1).items()}
    rows = [
        race(
            f"{options.resamples:,} bootstrap refits of a logit (n = 500, k = 5)",
            *("statsmodels", 10, our_bootstrap, statsmodels_bootstrap),
            (logit, options.resamples),
            errors_agree,
        ),
        race(
            f"{options.datasets:,} Student t fits (n = 200), each with three 95% profile intervals",
            *("MINOS with numba", 5, our_profiles, minos_profiles),
            (workloads.draw_student(rng, options.datasets),),
            ends_agree,
        ),
    ]
    print(machine.describe(), end="\n\n")
    print(markdown(["Job", "jaxmle, seconds", "Peer, seconds", "Ratio", "Target", "Agreement"], rows))


if __name__ == "__main__":
    main()
