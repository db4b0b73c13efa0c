"""arch's GARCH(1, 1), made to maximise the workload's likelihood."""

from functools import partial

from arch.univariate import GARCH, ZeroMean

from benchmarks.batches import one_at_a_time


class GarchFromSampleVariance(GARCH):
    """GARCH(1, 1) whose first variance is the `backcast` itself, whatever the parameters."""

    def __init__(self, start):
        super().__init__()
        self._given_start = start

    def starting_values(self, resids):
        # arch would run its grid search even when given a start.
        return self._given_start

    def compute_variance(self, parameters, resids, sigma2, backcast, var_bounds):
        # arch begins at omega + (alpha + beta) * backcast, and refuses a negative backcast.
        omega, alpha, beta = parameters
        before_first = max(backcast - omega, 1e-12) / max(alpha + beta, 1e-12)
        return super().compute_variance(parameters, resids, sigma2, before_first, var_bounds)


def garch(start, x, tolerance):
    model = ZeroMean(x, volatility=GarchFromSampleVariance(start), rescale=False)
    fit = model.fit(disp="off", cov_type="classic", backcast=x.var(), tol=tolerance, show_warning=False)
    return fit.params.to_numpy(), fit.std_err.to_numpy()


def build(workload, variant):
    return one_at_a_time(partial(globals()[variant], workload.start))
