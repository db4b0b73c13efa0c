import runpy
from pathlib import Path

import pytest
import scipy.stats


def test_ball_bearings():
    example = runpy.run_path(
        str(Path(__file__).parents[1] / "examples/ball_bearings.py"), run_name="__main__"
    )
    shape, _, scale = scipy.stats.weibull_min.fit(example["REVOLUTIONS"], floc=0)
    assert example["fit"].params == pytest.approx({"shape": shape, "scale": scale}, rel=1e-5)
    row = example["study"].summary().query("n == 100 and parameter == 'shape'").iloc[0]
    # The first-order bias of a Weibull shape is 1.38 shape / n.
    assert row["bias"] == pytest.approx(1.38 * shape / 100, abs=4 * row["bias_mcse"])
