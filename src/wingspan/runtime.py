"""Opening ONNX graphs for running."""

import os
from collections.abc import Sequence

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

# Its builds for GPUs are distributed under other names, so package metadata would not find them.
RUNTIME_VERSION: str = onnxruntime.__version__

# What ONNX Runtime raises for a graph that it cannot load or run. They share no base class.
GRAPH_ERRORS: tuple[type[Exception], ...] = (
    state.Fail,
    state.InvalidArgument,
    state.InvalidGraph,
    state.InvalidProtobuf,
    state.NotImplemented,
    state.RuntimeException,
)

# This covers Windows, and a program that imported ONNX Runtime before it imported Wingspan.
if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
    onnxruntime.disable_telemetry_events()


def available_cores() -> int:
    """Count the cores on which this process is allowed to run."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def open_session(
    graph: bytes,
    threads: int = 0,
    providers: Sequence[str] = ("CPUExecutionProvider",),
    without: Sequence[str] = (),
) -> onnxruntime.InferenceSession:
    """Load a serialised graph. `without` names optimisers to skip.

    With `threads=0` it uses every core that the process may use.
    """
    options = onnxruntime.SessionOptions()
    # Left to count for itself, ONNX Runtime pins a thread to each of the machine's cores.
    options.intra_op_num_threads = threads or available_cores()
    options.log_severity_level = 4  # Failures are raised; they need not be printed as well.
    # A graph may name files to take its weights from. Under the null device it finds none.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return onnxruntime.InferenceSession(
        graph, options, providers=list(providers), disabled_optimizers=list(without)
    )
