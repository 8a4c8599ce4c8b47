"""How hot loops are compiled, and how they use several cores.

Kernels release the GIL and run on ordinary threads. Numba's own `parallel=True` is avoided: its
pool aborts after a fork or when two threads enter it, and it resets PyTorch's thread count.
"""

import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

Item = TypeVar("Item")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    # Reordered sums are what lets a reduction use vectors. Infinities keep their meaning.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    # Kernels allocate nothing, and threads would fight over the arrays' reference counts.
    "_nrt": False,
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def kernel_around(part: Callable[..., Any]) -> Callable[[Function], Function]:
    """`kernel`, for a closure over a `kernel_part` from another file.

    Numba notices edits only to a kernel's own file, so the part and its file name the cache.
    """
    checksum = zlib.crc32(Path(part.__code__.co_filename).read_bytes())

    def compile_named(function: Function) -> Function:
        function.__qualname__ = f"{function.__name__}{part.__name__}_{checksum:x}"
        return kernel(function)

    return compile_named


def kernel_part(function: Function) -> Function:
    """Let kernels call a function. It stays plain Python, so a closure over it can be cached."""
    return cast(Function, register_jitable(**_OPTIONS)(function))


def thread_count(n_threads: int | None) -> int:
    """None means every core of this process, or NUMBA_NUM_THREADS, which joblib's workers set."""
    return n_threads or int(numba.config.NUMBA_NUM_THREADS)


def in_threads(
    task: Callable[[Item], Result], items: Iterable[Item], n_threads: int | None
) -> list[Result]:
    items = list(items)
    threads = min(thread_count(n_threads), len(items))
    if threads <= 1:
        return [task(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(task, items))


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float32) -> NDArray[Any]:
    """Starts on a cache line: a vector that straddles two takes twice as long to load."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def aligned(array: NDArray[Any]) -> NDArray[Any]:
    """`array` if it is in C order and starts on a cache line, or else such a copy."""
    if array.flags.c_contiguous and array.flags.writeable and array.ctypes.data % 64 == 0:
        return array
    copy = aligned_zeros(array.shape, array.dtype.type)
    copy[...] = array
    return copy
