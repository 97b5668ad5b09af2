"""Numba decorators for the kernels of the mesh readers and the renderer.

Fast-math is off, so LLVM neither reorders nor fuses arithmetic, and output is deterministic.
Callers allocate every array: without Numba's runtime, kernels compile faster and count no
references. Numba invalidates its cache only when the called kernel's file changes, so after editing
an inlined function or a constant in another file, delete `__pycache__`.
"""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
INLINE_OPTIONS: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True}

inline: Decorator = njit(**OPTIONS, **INLINE_OPTIONS)


class KernelCache(FunctionCache):
    """Loads machine code without initialising Numba's compiler, which imports scipy.linalg.

    That takes longer than importing Numba, and kernels that allocate nothing do not need it.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, cache it on disk, and run it without the GIL."""
    dispatcher: Any = njit(nogil=True, **OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher
