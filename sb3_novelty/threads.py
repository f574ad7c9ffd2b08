"""One thread count for torch and for numba, so that the zoo's ``--num-threads`` rules both."""

import functools

import numba
import torch as th


def kernel_threads() -> int:
    """Give numba's parallel loops as many threads as torch has, and return that number."""
    return _use_threads(th.get_num_threads())


@functools.lru_cache(maxsize=1)
def _use_threads(torch_threads: int) -> int:
    threads = min(torch_threads, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Starting numba's pool resets the OpenMP thread count, which torch shares.
    th.set_num_threads(torch_threads)
    return threads
