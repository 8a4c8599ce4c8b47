"""The one place where ONNX Runtime is imported and its sessions are built."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weebill.errors import DataError, ModelFileError, UnavailableError
from weebill.images import usable_cores
from weebill.model.arrays import Floats
from weebill.model.cache import cache_folder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the API's switch comes too late
import onnxruntime

Provider = str | tuple[str, dict[str, Any]]  # a name, such as cuda, alone or with its options
CPU: tuple[Provider, ...] = ("CPUExecutionProvider",)
# What stages are written in: every ONNX Runtime since 1.13 reads these.
OPSET, IR_VERSION = 17, 8
_FATAL_ONLY = 4  # errors reach the caller as exceptions; the log would repeat them
_SLICE_VALUES = 200_000  # input values a call; more only fills memory and spills the cache
_PRODUCT_ROWS = 256
# The base install can't build graphs, so here are this one's bytes. A test holds them to the text.
# g (float[n, d] a, float[m, d] b) => (float[n, m] c) {c = Gemm<transB = 1>(a, b)}
_PRODUCT_GRAPH = bytes.fromhex(
    "08083a6a0a200a01610a0162120163220447656d6d2a0d0a067472616e73421801a001023a001201675a150a0161"
    "12100a0e0801120a0a0312016e0a031201645a150a016212100a0e0801120a0a0312016d0a0312016462150a0163"
    "12100a0e0801120a0a0312016e0a0312016d42040a001011"
)


class Stage:
    """One graph, ready to run from any thread."""

    def __init__(self, graph: bytes, threads: int = 1, providers: Sequence[Provider] = CPU) -> None:
        names = provider_names(providers)
        chosen = [(n, _options(n, p, graph)) for n, p in zip(names, providers, strict=True)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.inter_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # A graph could name any file as its weights; no file lies beneath the null device.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        try:
            # With only the CPU, falling back would print to stdout and fail again.
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=chosen, enable_fallback=names != [*CPU]
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise ModelFileError(f"a stage can't be loaded: {_first_line(error)}") from error
        if missing := set(names) - set(self._session.get_providers()):
            # ONNX Runtime would go on quietly on the CPU.
            raise UnavailableError(f"{min(missing)} did not start: check its drivers and libraries")
        self._inputs = [value.name for value in self._session.get_inputs()]
        self._outputs = [value.name for value in self._session.get_outputs()]
        self._options = onnxruntime.RunOptions()  # else each call makes its own

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """The exit's features, and then the next stage's inputs."""
        try:
            names = self._inputs
            if len(names) == len(inputs) == 1:  # the usual case, at a fifth of the cost
                feed = {names[0]: inputs[0]}
            else:
                feed = dict(zip(names, inputs, strict=True))
            outputs: list[NDArray[Any]] = self._session.run(self._outputs, feed, self._options)
        except Exception as error:
            raise ModelFileError(f"a stage can't be run: {_first_line(error)}") from error
        return outputs


def matrix_product(queries: Floats, rows: Floats) -> Floats:
    """`queries @ rows.T` on one thread, which NumPy can't be asked for.

    For a batch and a thousand classes, it takes a third of the time of a product for each query.
    """
    stage, result = _product(), np.empty((len(queries), len(rows)), np.float32)
    for start in range(0, len(queries), _PRODUCT_ROWS):  # the session keeps its largest buffers
        some = slice(start, start + _PRODUCT_ROWS)
        [result[some]] = stage.run([np.asarray(part, np.float32) for part in (queries[some], rows)])
    return result


@cache
def _product() -> Stage:
    return Stage(_PRODUCT_GRAPH)


def usable_threads(threads: int) -> int:
    """More threads than cores would only take turns."""
    if threads < 1:
        raise DataError(f"threads is {threads}; it must be at least 1")
    return min(threads, usable_cores())


def provider_names(providers: Sequence[Provider]) -> list[str]:
    """ONNX Runtime's own names for them."""
    here = {_short(name): name for name in onnxruntime.get_available_providers()}
    if isinstance(providers, str) or not providers:
        raise UnavailableError(f"providers is {providers!r}; give a list from {', '.join(here)}")
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    for name in names:
        if _short(name) not in here:
            raise UnavailableError(
                f"no provider {name} here; there are {', '.join(here)}. "
                "Others come with other builds of ONNX Runtime, such as onnxruntime-gpu"
            )
    return [here[_short(name)] for name in names]


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")


def _options(name: str, provider: Provider, graph: bytes) -> dict[str, Any]:
    given = {} if isinstance(provider, str) else provider[1]
    if _short(name) != "tensorrt":
        return given
    # Engines take minutes to build. A folder for each graph keeps a new model from an old engine.
    parent = Path(given.get("trt_engine_cache_path") or cache_folder() / "tensorrt")
    folder = parent / hashlib.sha256(graph).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, **given, "trt_engine_cache_path": str(folder)}


def batch_size(width: int, height: int) -> int:
    """How many images of this size to give the stages at once."""
    return max(1, _SLICE_VALUES // (3 * width * height))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
