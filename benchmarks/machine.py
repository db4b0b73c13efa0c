"""The hardware and libraries that a run was measured on."""

import os
import platform
from importlib import metadata
from pathlib import Path

import jax

from benchmarks.isolation import isolated

LIBRARIES = (
    *("jaxmle", "jax", "jaxlib", "numpy", "scipy", "optax", "optimistix"),
    *("statsmodels", "iminuit", "numba", "arch", "scikit-learn"),
)


def cores():
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _processor():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _device():
    return jax.devices()[0].device_kind


def _versions():
    for library in LIBRARIES:
        try:
            yield f"{library} {metadata.version(library)}"
        except metadata.PackageNotFoundError:
            continue


def describe():
    return (
        f"{_processor()}, cores: {cores()}, JAX device: {isolated(_device)}, {platform.system()}.\n"
        f"Python {platform.python_version()}, {', '.join(_versions())}."
    )
