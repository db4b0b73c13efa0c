"""The speed targets beyond batch fitting, each as a ratio measured in this run."""

import argparse
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import stats

from benchmarks import machine, tables
from benchmarks.contenders import CONTENDERS, WHOLE_VMAP, Contender, require
from benchmarks.isolation import environment, isolated
from benchmarks.meters import best_time
from benchmarks.race import race
from benchmarks.workloads import BETA, GAMMA_TRUTH, WORKLOADS, draw_gamma, draw_logit

JAXMLE, STATSMODELS = CONTENDERS["jaxmle"], CONTENDERS["statsmodels"]
JAXMLE_FIT = replace(JAXMLE, variants=("fit",))
SKLEARN = Contender("with_sklearn", ("sklearn",), (1e-4, 1e-6, 1e-8), ("newton-cholesky",))
LOGIT = WORKLOADS["logit"]

STUDY_N, STUDY_REPS, LOOP_REPS = 200, 100_000, 20_000
LARGE_N, LARGE_K = 1_000_000, 20
SINGLE_FITS, FIRST_CALL_DATASETS, EASY_DATASETS, IMPORT_REPEATS = 256, 256, 4096, 7


@dataclass(frozen=True)
class Row:
    work: str
    jaxmle: str
    reference: str
    ratio: float
    at_least: float | None = None
    at_most: float | None = None
    right: bool = True  # no ratio counts unless jaxmle's answers were right

    def cells(self):
        if self.at_least is None:
            target, met = f"at most {self.at_most:g}×", self.ratio <= self.at_most
        else:
            target, met = f"at least {self.at_least:g}×", self.ratio >= self.at_least
        verdict = "no: wrong fits" if not self.right else "yes" if met else "no"
        return [self.work, self.jaxmle, self.reference, f"{self.ratio:.2f}×", target, verdict]


def _nearly_all_right(result):
    return result.share_right >= 0.99


def _study_rate():
    import jaxmle as jm

    def sample(key, params, n):
        return jm.random.gamma(key, params["shape"], (n,)) / params["rate"]

    def study():
        return jm.study(model, GAMMA_TRUTH, n=[STUDY_N], reps=STUDY_REPS, seed=0).summary()

    model = JAXMLE.load().model_of(WORKLOADS["gamma"], sample=sample)
    summary = study()
    return summary["used"].min() / best_time(study)


def _scipy_loop_rate():
    def study():
        rng = np.random.default_rng(0)
        fits = np.array([stats.gamma.fit(x, floc=0) for x in draw_gamma(rng, LOOP_REPS, STUDY_N)])
        errors = np.column_stack([fits[:, 0], 1 / fits[:, 2]]) - WORKLOADS["gamma"].flatten(GAMMA_TRUTH)
        return errors.mean(axis=0), errors.std(axis=0), np.sqrt((errors**2).mean(axis=0))

    return machine.cores() * LOOP_REPS / best_time(study)


def gamma_study():
    ours, theirs = isolated(_study_rate), isolated(_scipy_loop_rate, one_core=True)
    work = f"Gamma study, n = {STUDY_N}, {STUDY_REPS:,} replications, warm: speed"
    yield Row(work, f"{ours:,.0f}/s", f"{theirs:,.0f}/s, scipy loop on every core", ours / theirs, at_least=2)


def large_logit():
    draw = partial(draw_logit, n=LARGE_N, beta=np.resize(BETA, LARGE_K) / 2)
    workload = replace(LOGIT, params={"beta": ("real", np.zeros(LARGE_K))}, draw=draw)
    all_cores = replace(STATSMODELS, one_core=False, tolerances=(1e-1, 1e-2, 1e-3, 1e-6))
    results = race(workload, {"jaxmle": JAXMLE_FIT, "statsmodels": all_cores, "scikit-learn": SKLEARN}, 1)
    ours = results.pop("jaxmle")
    peers = "; ".join(f"{result.warm_seconds:.2f} s, {name}" for name, result in results.items())
    ratio = ours.right_fits_a_second / max(result.right_fits_a_second for result in results.values())
    work = f"One logit, n = {LARGE_N:,}, k = {LARGE_K}, warm"
    yield Row(
        f"{work}: speed",
        f"{ours.warm_seconds:.2f} s",
        peers,
        ratio,
        at_least=2,
        right=_nearly_all_right(ours),
    )

    extra, data = ours.extra_bytes / 1e6, 8 * LARGE_N * (LARGE_K + 1) / 1e6
    yield Row(
        f"{work}: peak extra memory", f"{extra:.0f} MB", f"{data:.0f} MB of data", extra / data, at_most=2
    )


def single_fit():
    results = race(LOGIT, {"jaxmle": JAXMLE_FIT, "statsmodels": STATSMODELS}, SINGLE_FITS)
    ours, theirs = (1000 * result.warm_seconds / result.setting.datasets for result in results.values())
    yield Row(
        "One logit, n = 500, warm: time",
        f"{ours:.2f} ms",
        f"{theirs:.2f} ms, statsmodels",
        ours / theirs,
        at_most=1,
        right=_nearly_all_right(results["jaxmle"]),
    )


def first_call():
    optax = replace(CONTENDERS["optax"], variants=(WHOLE_VMAP,), tolerances=(1e-5,))
    for name, workload in WORKLOADS.items():
        results = race(workload, {"jaxmle": JAXMLE, "optax": optax}, FIRST_CALL_DATASETS)
        ours, theirs = (result.first_seconds for result in results.values())
        work = f"First call, {name}, {FIRST_CALL_DATASETS} datasets: time"
        yield Row(work, f"{ours:.2f} s", f"{theirs:.2f} s, vmap of optax.lbfgs", ours / theirs, at_most=1.5)


def _import_seconds(modules):
    code = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], env=environment()))


def import_time():
    baseline = "jax, optax, chex"
    pairs = [(_import_seconds("jaxmle"), _import_seconds(baseline)) for _ in range(IMPORT_REPEATS)]
    ours, theirs = np.min(pairs, axis=0)
    yield Row("Import: time", f"{ours:.2f} s", f"{theirs:.2f} s, {baseline}", ours / theirs, at_most=1.3)


def _draw_some_separated(rng, count):
    data = draw_logit(rng, count)
    data["y"][::100] = data["X"][::100] @ BETA > 0
    return data


def hopeless():
    mixed, easy = (
        race(workload, {"jaxmle": JAXMLE}, EASY_DATASETS)["jaxmle"].warm_seconds
        for workload in (replace(LOGIT, draw=_draw_some_separated), LOGIT)
    )
    work = f"{EASY_DATASETS:,} logits, 1% separated, warm: time"
    yield Row(work, f"{mixed:.3f} s", f"{easy:.3f} s, none separated", mixed / easy, at_most=1.5)


# name -> (what measures it, the optional peers that it needs)
TARGETS = {
    "study": (gamma_study, ()),
    "large-logit": (large_logit, (STATSMODELS, SKLEARN)),
    "single-fit": (single_fit, (STATSMODELS,)),
    "first-call": (first_call, ()),
    "import": (import_time, ()),
    "hopeless": (hopeless, ()),
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    chosen = [TARGETS[name] for name in parser.parse_args().rows]
    require(peer for _, peers in chosen for peer in peers)
    rows = [row.cells() for measure, _ in chosen for row in measure()]
    print(tables.markdown(["Work", "jaxmle", "Against", "Ratio", "Target", "Met"], rows), end="\n\n")
    print(machine.describe())


if __name__ == "__main__":
    main()
