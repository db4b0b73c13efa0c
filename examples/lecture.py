"""Maximum likelihood from risk to consistency, with each step computed.

It follows the argument of R. Nowak's "Lecture 14: Maximum Likelihood Estimation" (ECE 830, Statistical
Signal Processing, 2011). Run `python examples/lecture.py [FOLDER]`; the figures go to that folder.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.stats import chi2, kstest

import jaxmle as jm

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "lecture_figures")
folder.mkdir(parents=True, exist_ok=True)


def show(heading, *results):
    print(f"\n=== {heading}\n")
    for result in results:
        print(result.round(4).to_string(index=False) if hasattr(result, "to_string") else result, end="\n\n")


# 1. Fitting a parameter is choosing a density.
#
# Nature draws from q, here a log-normal. We do not know that, and offer two families that both leave q out.
# In each, maximum likelihood picks the member under which the sample is least surprising.

q = jm.Distribution(
    sample=lambda key, n: jnp.exp(jm.random.normal(key, (n,))),
    log_prob=lambda x: stats.norm.logpdf(jnp.log(x)) - jnp.log(x),
)
exponential, gamma = jm.families.exponential(), jm.families.gamma()
x = jm.simulate(q, n=500, reps=1)[0]
fit = jm.fit(exponential, x)
curves = {"exponential": fit, "gamma": jm.fit(gamma, x), "q": q}
jm.plot_density(curves, x).savefig(folder / "densities.png")
show("A fit is a density", fit)

# 2. Surprise is a loss, and its mean is a risk.
#
# Even q itself has a risk, its entropy. What a density p pays on top of that is the Kullback-Leibler
# divergence D(q‖p). It is never negative, and n independent rows pay it n times.

p = fit.distribution
show(
    "Risk, and excess risk",
    f"R(q, p)        = {jm.risk(q, p)}",
    f"R(q, q)        = {jm.risk(q, q)}",
    f"D(q‖p)         = {jm.kl(q, p)}",
    f"over 500 rows  = {jm.excess_risk(q, p, 500)}",
)

# 3. The best that a wrong family can do.
#
# The member with the least divergence is θ*, and the estimate goes there. For an exponential that is the
# rate 1/E[x]. The usual errors trust the family, so their intervals are too short. The sandwich does not.

wrong = jm.study(exponential, q, n=[200, 5000], reps=4000, estimators={"observed": {"cov": "observed"}})
show("A wrong family", jm.pseudo_true(exponential, q), f"1/E[x] = {np.exp(-0.5):.8f}", wrong)

# 4. A case that algebra can finish: x ~ N(Hθ, Σ).
#
# The estimate is weighted least squares. It is unbiased with covariance (HᵀΣ⁻¹H)⁻¹ at every n, and twice
# its divergence from the truth, over the whole vector x, is exactly χ² with k = 3 degrees of freedom.


def design(n):
    """A quadratic trend, seen through noise whose neighbours are correlated."""
    steps = np.arange(n)
    return np.vander(steps / n, 3, increasing=True), 0.5 ** np.abs(steps[:, None] - steps)


linear = jm.study(
    lambda n: jm.families.linear_gaussian(*design(n)), {"theta": [1, -2, 0.5]}, n=[10, 40, 160], reps=5000
)
twice_kl = 2 * 160 * linear.kl_bound(160)["kl"]  # kl is for one row
show(
    "The linear Gaussian model",
    linear,
    linear.efficiency()[["n", "parameter", "bound_se", "efficiency", "efficiency_mcse"]],
    f"2·D has mean {twice_kl.mean():.3f}; against χ²(3), p = {kstest(twice_kl, chi2(3).cdf).pvalue:.2f}",
)

# 5. Why it works in general.
#
# Let L_n(θ) be the sample's mean of log p(x|θ*) − log p(x|θ). At any one θ, the law of large numbers takes
# it to L(θ) = D(p_θ*‖p_θ). The estimate makes L_n negative while L is positive, so L(θ̂) can be no larger
# than the distance between the two. That bound holds in every replication.

truth = {"shape": 2.5, "rate": 1.5}
paths = jm.log_ratio_paths(gamma, truth, {"shape": 2.0, "rate": 1.0})
paths.plot().savefig(folder / "paths.png")
regular = jm.study(gamma, truth, n=[250, 1000, 4000], reps=4000)
bound = regular.kl_bound(250)
show(
    "The log-likelihood ratio", paths, bound.head(), f"The bound holds in {bound['holds'].sum():,} of 4,000."
)

# 6. The theorem.
#
# But θ̂ moves with the data, so convergence at each θ is not enough. Two conditions close the gap. A1: L_n
# approaches L at all θ at once. A2: no θ away from θ* comes arbitrarily close to it in L. Then the chance of
# missing θ* by any ε goes to 0. In a regular model we can say more: n·E[D] → k/2, and errors go as 1/√n.

conditions = jm.check_consistency(gamma, truth, box={"shape": (1, 5), "rate": (0.5, 3)})
conditions.plot().savefig(folder / "supremum.png")
regular.plot(eps=0.2).savefig(folder / "gamma.png")
regular.report(folder / "gamma.html", eps=0.2)
columns = ["n", "miss", "miss_mcse", "n_kl", "n_kl_mcse"]
show("Consistency", conditions, regular.consistency(eps=0.2)[columns], regular.rate())

# 7. Faster than regular.
#
# The top of Uniform(0, θ) is estimated by the largest row, whose error goes as 1/n. That estimate is
# consistent although A1 fails, since L is infinite below θ*: the conditions suffice, and are not needed.

uniform = jm.study(
    jm.families.uniform(), {"low": 0, "high": 1}, n=[50, 200, 800], reps=1000, fixed={"low": 0}
)
show("The edge of a support", uniform.rate())

# 8. Three ways to fail.
#
# Neyman and Scott: each pair of rows brings a mean of its own, so the parameters multiply with n. The
# variance, which is 1, is estimated ever more precisely as 1/2.


def pairs(n):
    return jm.Model(
        lambda p, row: stats.norm.logpdf(row["y"], p["means"][row["pair"]], jnp.sqrt(p["variance"])),
        params={"means": np.zeros(n // 2), "variance": jm.positive(1.0)},
        sample=lambda key, p, n, shared: {
            "y": p["means"][shared["pair"]] + jnp.sqrt(p["variance"]) * jm.random.normal(key, (n,))
        },
    )


incidental = jm.study(
    pairs,
    lambda n: {"means": np.linspace(-1, 1, n // 2), "variance": 1.0},
    shared=lambda n: {"pair": np.arange(n) // 2},
    n=[10, 80],
    reps=500,
)
variances = incidental.summary().query("parameter == 'variance'")
show("Parameters that multiply", variances[["n", "target", "bias", "bias_mcse", "empirical_se"]])

# A mixture whose components can trade places has a second θ with the very same density. A2 fails.

mixture = jm.Model(
    lambda p, x: jax.nn.logsumexp(stats.norm.logpdf(x, p["means"]), b=0.5),
    params={"means": [-1.0, 1.0]},
    sample=lambda key, p, n: (
        jax.random.choice(key, p["means"], (n,)) + jm.random.normal(jax.random.fold_in(key, 1), (n,))
    ),
)
labels = jm.check_consistency(mixture, {"means": [-1, 2]}, box={"means": (-3, 3)})
show("Free labels", labels)

# Under Cauchy data, a normal's log-likelihood ratio has no mean, so L_n has nothing to approach. A1 fails.

cauchy = jm.Distribution(lambda key, n: jax.random.cauchy(key, (n,)), stats.cauchy.logpdf)
location = jm.Model(lambda p, x: stats.norm.logpdf(x, p["loc"]), params={"loc": 0.0})
tails = jm.check_consistency(location, cauchy, box={"loc": (-2, 2)})
show("Heavy tails", f"R(q, p) = {jm.risk(cauchy, location.at({'loc': 0}))}", tails)
