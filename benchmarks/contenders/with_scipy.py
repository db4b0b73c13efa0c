"""scipy.stats' `fit` methods, which give no standard errors."""

from functools import partial

from scipy import optimize, stats

from benchmarks.batches import one_at_a_time


def gamma(start, x, tolerance):
    shape, _, scale = stats.gamma.fit(x, floc=0)
    return (shape, 1 / scale), None


def student(start, x, tolerance):
    loc, scale, df = start
    simplex = partial(optimize.fmin, xtol=tolerance, ftol=tolerance / 1000)
    df, loc, scale = stats.t.fit(x, df, loc=loc, scale=scale, optimizer=simplex)
    return (loc, scale, df), None


def build(workload, variant):
    return one_at_a_time(partial(globals()[variant], workload.start))
