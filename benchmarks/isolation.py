"""Fresh processes, so that no measurement inherits compiled code, memory or BLAS settings."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import cloudpickle

# The first two can hold OpenBLAS to a slow kernel; the third would hide compilation.
REMOVED = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "JAX_COMPILATION_CACHE_DIR")
THREAD_COUNTS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


def environment(one_core=False):
    kept = {name: value for name, value in os.environ.items() if name not in REMOVED + THREAD_COUNTS}
    return kept | dict.fromkeys(THREAD_COUNTS if one_core else (), "1")


def _call(payload):
    function, args = cloudpickle.loads(payload)
    return function(*args)


def isolated(function, *args, one_core=False):
    """`function(*args)`, computed in a spawned process."""
    with (
        mock.patch.dict(os.environ, environment(one_core), clear=True),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor,
    ):
        return executor.submit(_call, cloudpickle.dumps((function, args))).result()
