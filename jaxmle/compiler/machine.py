"""What makes XLA fast on a CPU: our special functions, and whole loops compiled as one kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend import core

from jaxmle.compiler.jaxprs import CUSTOM_CALLS, Rule, all_equations, bind, replay
from jaxmle.numerics.swaps import SWAPS

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_copy_insertion_use_region_analysis": True,  # fewer copies of what loops carry
    "xla_cpu_experimental_ynn_fusion_type": "",  # library fusions cannot run inside one kernel
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # its windows do not vectorise
}
# On one number the C library is as quick as our versions, and compiles in no time. It has none of these.
_SWAPPED_ON_SCALARS = {"lgamma", "digamma", "trigamma"}
# Primitives that lower to plain loops. LAPACK, sorts, scatters and callbacks need XLA's runtime.
_SELF_CONTAINED = set(
    """abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh bessel_i0e bessel_i1e
    bitcast_convert_type broadcast_in_dim cbrt ceil clamp closed_call clz concatenate cond
    convert_element_type copy cos cosh cumsum custom_jvp_call digamma div dot_general dynamic_slice
    dynamic_update_slice empty empty2 eq erf erf_inv erfc exp exp2 expm1 floor gather ge gt integer_pow iota
    is_finite jit le le_to lgamma log log1p logistic lt lt_to max min mul ne neg nextafter not
    one_minus_square or pad platform_index polygamma pow random_bits random_fold_in random_seed random_split
    random_unwrap random_wrap reduce reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum rem
    reshape rev round rsqrt scan select_n shift_left shift_right_arithmetic shift_right_logical sign sin sinh
    slice split sqrt square squeeze stack stop_gradient sub tan tanh threefry2x32 tile transpose unstack while
    xor zeta
    """.split()  # noqa: SIM905
)
_LARGEST_INLINE_PRODUCT = 2_000  # multiplications; beyond this a matrix library wins


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def compile_for_device(function: Callable[..., Any], donated: int | None = None) -> Callable[..., Any]:
    return jax.jit(function, donate_argnums=donated, compiler_options=_CPU_OPTIONS if on_cpu() else None)


def _is_among(operand: Any, values: list[float]) -> bool:
    return not isinstance(operand, jax.core.Tracer) and bool(np.isin(operand, values).all())


def swapped(name: str, *args: Any) -> Any:
    """Our version of a primitive, or NotImplemented where XLA's own should stay."""
    if name == "polygamma" and _is_among(args[0], [1]):
        name, args = "trigamma", args[1:]
    if name == "pow" and _is_among(args[1], [-1, 0, 1, 2, 3]):
        return NotImplemented  # XLA multiplies these out
    if name not in SWAPS or any(jnp.result_type(arg) != np.float64 for arg in args):
        return NotImplemented
    if name not in _SWAPPED_ON_SCALARS and not any(map(np.ndim, args)):
        return NotImplemented
    return SWAPS[name](*args)


def _self_contained(eqn: core.JaxprEqn) -> bool:
    if eqn.primitive.name == "dot_general":
        (summed, _), _ = eqn.params["dimension_numbers"]
        length = np.prod([eqn.invars[0].aval.shape[axis] for axis in summed])
        return length * eqn.outvars[0].aval.size <= _LARGEST_INLINE_PRODUCT
    return eqn.primitive.name in _SELF_CONTAINED


def one_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as a single piece of machine code, or failing that each of its loops that can be.

    XLA otherwise dispatches each fused operation apart, which costs more than a small fit's arithmetic, and
    does not vectorise a reduction with several results. The attribute is the one that XLA's own
    SmallWhileLoopHoistingPass sets. It changes how the code is emitted, not what it computes.
    """

    def outlined(*args: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
        leaves = jax.tree.leaves(args)
        if all(map(_self_contained, all_equations(closed.jaxpr))):
            results = _as_kernel(core.jaxpr_as_fun(closed), leaves)
        else:
            results = replay(closed, leaves, _OUTLINE_LOOPS)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return outlined


def _as_kernel(function: Callable[..., Any], args: Any) -> Any:
    # XLA aborts on a kernel with an argument that nothing reads, so an element of each is handed back.
    # The barriers stop it from dropping those elements, and from folding a constant argument in.
    filled = [i for i, arg in enumerate(args) if np.size(arg)]

    def witnessed(*passed: Any) -> Any:
        given = dict(zip(filled, passed, strict=True))
        operands = [given[i] if i in given else np.zeros(arg.shape, arg.dtype) for i, arg in enumerate(args)]
        return function(*operands), [arg[(0,) * arg.ndim] for arg in passed]

    kernel = xla_metadata_call(witnessed, xla_cpu_small_call="true", inlineable="false")
    return jax.lax.optimization_barrier(kernel(*jax.lax.optimization_barrier([args[i] for i in filled])))[0]


def _outline(eqn: core.JaxprEqn, *args: Any) -> Any:
    inner = [e for jaxpr in core.jaxprs_in_params(eqn.params) for e in all_equations(jaxpr)]
    if all(map(_self_contained, inner)):
        return _as_kernel(lambda *args: bind(eqn, *args), args)
    return NotImplemented


_OUTLINE_LOOPS: Mapping[str, Rule] = dict.fromkeys(["scan", "while", "reduce"], _outline)

# For code that will not be differentiated again, so that custom rules can give way to their values.
CPU_SWAPS: Mapping[str, Rule] = {
    **dict.fromkeys([*SWAPS, "polygamma"], lambda eqn, *args: swapped(eqn.primitive.name, *args)),
    **dict.fromkeys(
        CUSTOM_CALLS, lambda eqn, *args: replay(eqn.params[CUSTOM_CALLS[eqn.primitive.name]], args, CPU_SWAPS)
    ),
}
