"""Opening ONNX graphs for running."""

import tempfile
from collections.abc import Sequence

import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

# What ONNX Runtime raises for a graph that it cannot load or run. They share no base class.
GRAPH_ERRORS: tuple[type[Exception], ...] = (
    state.Fail,
    state.InvalidArgument,
    state.InvalidGraph,
    state.InvalidProtobuf,
    state.NotImplemented,
    state.RuntimeException,
)


def open_session(
    graph: bytes,
    threads: int = 0,
    providers: Sequence[str] = ("CPUExecutionProvider",),
    without: Sequence[str] = (),
) -> onnxruntime.InferenceSession:
    """Load a serialised graph. `threads=0` uses every core; `without` names optimisers to skip."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures are raised; they need not be printed as well.
    # A graph may name files to take its weights from. In an empty folder it finds none.
    with tempfile.TemporaryDirectory() as empty:
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", empty
        )
        return onnxruntime.InferenceSession(
            graph, options, providers=list(providers), disabled_optimizers=list(without)
        )
