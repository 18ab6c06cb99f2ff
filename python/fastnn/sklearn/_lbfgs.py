"""The solver "lbfgs": SciPy's optimiser over our gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from fastnn._device import Array, to_host
from fastnn.optimizers import SGD
from fastnn.sklearn._objective import Objective

if TYPE_CHECKING:
    from fastnn.sklearn._estimator import Estimator


def gradient_recorder() -> SGD:
    """An optimizer that moves nothing. A step from rest leaves the gradient as its velocity."""
    return SGD(0.0, momentum=0.5)


def solve(estimator: Estimator, objective: Objective, scale: float) -> None:
    """Minimises `objective`, which has one batch and a `gradient_recorder`."""
    trainer = objective.trainer
    device, parameters = trainer.device, trainer.parameters
    (gradients,) = trainer.optimizer._slots_for(parameters, device)
    ends = np.cumsum([parameter.size for parameter in parameters]).tolist()
    start = _joined(parameters)

    def move_to(point: Array) -> None:
        for parameter, end in zip(parameters, ends, strict=True):
            part = device.take(point[end - parameter.size : end])
            parameter[...] = part.reshape(parameter.shape)

    def measure(point: Array) -> tuple[float, Array]:
        move_to(point)
        for gradient in gradients:
            gradient[...] = 0
        try:
            return objective.run(shuffle=False), scale * _joined(gradients)
        except FloatingPointError:
            if np.array_equal(point, start):
                raise
            return math.nan, np.zeros_like(point)  # the line search went too far

    options: Any = {
        "maxiter": estimator.max_iter,
        "maxfun": estimator.max_fun,
        "gtol": estimator.tol,
    }
    try:
        result = minimize(measure, start, method="L-BFGS-B", jac=True, options=options)
    except BaseException:
        move_to(start)
        raise
    move_to(result.x)
    estimator.n_iter_, estimator.loss_ = min(result.nit, estimator.max_iter), float(result.fun)
    if estimator.verbose:
        print(f"Iteration {result.nit}, loss = {result.fun:.8f}: {result.message}")
    if not result.success:
        warnings.warn(
            f"lbfgs had not converged after {result.nit} iterations ({result.message}). "
            "Raise max_iter or max_fun, or scale the data",
            ConvergenceWarning,
            stacklevel=5,
        )


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([to_host(array).ravel() for array in arrays], dtype=np.float64)
