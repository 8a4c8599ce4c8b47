"""A reader with one fault of each kind, which the fuzzer must find."""

import itertools
import os
import signal
import warnings

from weebill.errors import CodeError


def mutated(random, models):
    """The case's number, which is known by the state of its generator."""
    return bytes([models["states"].index(random.getstate())])


def reader(folder, models):
    return _read


def _read(content):
    match content[0]:
        case 0:
            raise CodeError("a clear error")
        case 1:
            raise KeyError
        case 2:
            warnings.warn("overflow", RuntimeWarning, stacklevel=1)
        case 3:
            bytearray(2**32)
        case 4:
            b"x" * (300 << 20)
        case 5:
            os.kill(os.getpid(), signal.SIGSEGV)
        case 6:
            sum(itertools.repeat(0))
