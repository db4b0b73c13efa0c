"""A box of parameters, and searches over it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmle.model.space import Space, suggestion
from jaxmle.theory.population import admissible

Function = Callable[[np.ndarray], np.ndarray]


class Box(NamedTuple):
    """Points are given in the unit cube of the elements that vary; the others stay at `centre`."""

    space: Space
    varied: np.ndarray
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray

    @classmethod
    def read(cls, space: Space, box: Any) -> Box:
        if not isinstance(box, Mapping) or not box:
            raise TypeError(
                "box must be a dict of parameter name to (low, high), such as {'rate': (0.5, 3)}."
            )
        for name, ends in box.items():
            if name not in space.parts and str(name).replace(" ", "") not in space.names:
                raise ValueError(
                    f"box names {name!r}, which is no parameter. {suggestion(name, space.parts)}"
                )
            if not hasattr(ends, "__len__") or len(ends) != 2:
                raise ValueError(f"box gives {name!r} the value {ends!r}; it must be a pair (low, high).")
        limits = np.full((2, space.size), np.nan)
        for name, ends in box.items():
            part = space.parts.get(name)
            at = part.flat if part else [space.names.index(name.replace(" ", ""))]
            try:
                limits[:, at] = [
                    np.broadcast_to(end, part.declaration.shape if part else ()).ravel() for end in ends
                ]
            except (TypeError, ValueError):
                raise ValueError(f"box must give {name!r} two numbers, or two arrays of its shape.") from None
            if not (np.isfinite(limits[:, at]).all() and (limits[0, at] < limits[1, at]).all()):
                raise ValueError(
                    f"box gives {name!r} the ends {ends!r}; they must be finite, with low < high."
                )
        varied = ~np.isnan(limits[0])
        if space.elementwise:
            space.read(space.unflatten(np.where(varied, limits[0], space.start)), "box")
            space.read(space.unflatten(np.where(varied, limits[1], space.start)), "box")
        low, high = limits[:, varied]
        return cls(space, varied, low, high, np.where(varied, limits.mean(0), space.start))

    def around(self, target: np.ndarray) -> Box:
        outside = (target[self.varied] < self.low) | (target[self.varied] > self.high)
        if outside.any():
            i = np.flatnonzero(self.varied)[outside][0]
            raise ValueError(f"The box must contain θ*, which has {self.space.names[i]} = {target[i]:.6g}.")
        return self._replace(centre=target)

    @property
    def widths(self) -> np.ndarray:
        return self.high - self.low

    def params(self, units: np.ndarray) -> np.ndarray:
        """Flat parameters; NaN for a point that breaks a constraint, such as an order."""
        flats = np.tile(self.centre, (len(units), 1))
        flats[:, self.varied] = self.low + self.widths * units
        return admissible(self.space, flats)

    def units(self, flats: np.ndarray) -> np.ndarray:
        return np.clip((flats[..., self.varied] - self.low) / self.widths, 0, 1)

    def filled(self, power: int, seed: int) -> np.ndarray:
        """2^power Sobol points, and in few dimensions the corners, less those that are no parameters."""
        from scipy.stats import qmc

        size = self.widths.size
        units = qmc.Sobol(size, seed=seed).random_base2(power)
        if size <= 6:
            units = np.r_[units, [*itertools.product((0.0, 1.0), repeat=size)]]
        units = units[np.isfinite(self.params(units)).all(1)]
        if len(units) < 8:
            raise ValueError("Hardly any point of the box meets the constraints of the parameters.")
        return units

    def valued(self, function: Function, units: np.ndarray, otherwise: float) -> np.ndarray:
        flats = self.params(units)
        valid = np.isfinite(flats).all(1)
        return np.where(valid, function(np.where(valid[:, None], flats, self.centre)), otherwise)

    def _with_slope(self, function: Function, start: np.ndarray) -> Callable[[np.ndarray], Any]:
        """For SciPy's minimisers: of size 1 at the start, with all its differences taken in one call."""
        steps, scale = 1e-6 * np.eye(start.size), abs(self.valued(function, start[None], 1)[0]) or 1.0

        def value_and_slope(unit: np.ndarray) -> tuple[float, np.ndarray]:
            ahead, behind = np.clip(unit + steps, 0, 1), np.clip(unit - steps, 0, 1)
            values = self.valued(function, np.r_[unit[None], ahead, behind], np.inf) / scale
            values = np.clip(np.nan_to_num(values), -1e6, 1e6)
            return values[0], np.subtract(*np.split(values[1:], 2)) / np.diag(ahead - behind)

        return value_and_slope

    def climb(self, function: Function, unit: np.ndarray) -> float:
        """A local maximum's value. Following slopes reaches what no set of points can in many dimensions."""
        from scipy.optimize import minimize

        objective = self._with_slope(lambda flats: -function(flats), unit)
        how = {"method": "L-BFGS-B", "bounds": [(0, 1)] * unit.size, "options": {"maxfun": 25, "ftol": 1e-4}}
        ends = np.array([unit, minimize(objective, unit, jac=True, **how).x])
        return float(self.valued(function, ends, -np.inf).max())

    def descend_outside(self, function: Function, unit: np.ndarray, eps: float) -> np.ndarray:
        """A local minimum among the points at least eps from the centre."""
        from scipy.optimize import minimize

        def clearance(unit: np.ndarray) -> float:
            return float(np.nan_to_num(self.distance(unit[None])[0] / eps - 1 - 1e-9))

        return minimize(
            self._with_slope(function, unit),
            unit,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * unit.size,
            constraints={"type": "ineq", "fun": clearance},
            options={"ftol": 1e-13, "maxiter": 80},
        ).x

    def distance(self, units: np.ndarray) -> np.ndarray:
        return np.linalg.norm(self.params(units) - self.centre, axis=1)
