"""The one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered and fused, but NaN and infinity must survive: divergence is detected by them.
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "arcp", "nsz"}}


def compiled(function: Function) -> Function:
    """Compile at the first call, and keep the machine code on disk.

    Numba's cache notices edits to the function's own file only. After editing a kernel that another
    file calls, delete `kernels/__pycache__`.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # No writable cache folder, as in a read-only container.
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """For a piece of an inner loop, where a call would cost as much as the work."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))
