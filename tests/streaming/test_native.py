"""The native runner's operators, against ONNX Runtime's on the same graph."""

import math
import platform
import subprocess
import sys

import numpy as np
import pytest

from wingspan.graph import Graph
from wingspan.runtime import open_session
from wingspan.streaming import Plan, Program
from wingspan.streaming.memory import Memory
from wingspan.streaming.native import NativeCode
from wingspan.streaming.program import AGE, FRAMES, Answer, Tensor

RANDOM = np.random.default_rng(0)


def weights(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def both_ways(x, build):
    """The result of `build(graph.op, name of x)`, from native code and from ONNX Runtime."""
    graph = Graph()
    graph.input(AGE, np.int64, [1])
    value = build(graph.op, graph.op("Gather", graph.input(FRAMES, x.dtype, [1, *x.shape]), 0))
    model = graph.model()
    model.graph.output.add(name=value)
    content = model.SerializeToString()
    (expected,) = open_session(content, 1).run(None, {FRAMES: x[None], AGE: np.zeros(1, np.int64)})
    answer = Answer(Tensor(value, expected.shape, expected.dtype.name), expected.shape, 0)
    plan, frame = Plan("window", 1, 1, 0, 1, 1, (), 1), Tensor("", x.shape, x.dtype.name)
    program = Program(content, plan, frame, 1, "", 1, (), (), (answer,), 0)
    memory = Memory(program)
    memory.frames[0][...] = x
    NativeCode(program, memory).ticks[0]()
    return memory.answers[0], expected


@pytest.mark.parametrize(
    ("kind", "exact"),
    [
        ("Exp", np.exp),
        ("Log", np.log),
        ("Atan", np.arctan),
        ("Tanh", np.tanh),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Erf", np.vectorize(math.erf)),
        ("Relu", lambda x: np.maximum(x, 0)),
    ],
)
def test_function_is_accurate_over_the_whole_range(kind, exact):
    sizes = np.concatenate([np.geomspace(1e-37, 87, 3000), [0, 1e-42, 100, 1e30, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    found = both_ways(x, lambda op, name: op(kind, name))[0]
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("seed", range(12))
def test_products_of_any_size_and_layout(seed):
    random = np.random.default_rng(seed)
    rows, depth, columns = random.choice([1, 2, 3, 7, 16, 17, 50, 64, 131], 3)

    def build(op, x):
        y = op("Gemm", op("Reshape", x, [-1, depth]), weights(depth, columns), weights(columns))
        y = op("Reshape", y, [2, rows, columns])
        return op(
            "MatMul",
            op("MatMul", op("Transpose", x, perm=[0, 2, 1]), y),
            op("Transpose", y, perm=[0, 2, 1]),
        )

    found, expected = both_ways(weights(2, rows, depth), build)
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("seed", range(12))
def test_convolution_and_pooling(seed):
    random = np.random.default_rng(seed)
    count, groups = int(random.integers(1, 4)), int(random.choice([1, 2, 6]))
    kernel, strides, dilations = random.integers(1, 4, (3, count)).tolist()
    pads = [int(random.integers(size)) for size in 2 * kernel]
    sweep = {"kernel_shape": kernel, "strides": strides, "pads": pads}
    outputs = groups * int(random.choice([1, 1, 20]))

    def build(op, x):
        filters = weights(outputs, 6 // groups, *kernel), weights(outputs)
        y = op("Conv", x, *filters, group=groups, dilations=dilations, **sweep)
        return (
            op("MaxPool", y, **sweep)
            if seed % 2
            else op("AveragePool", y, count_include_pad=1, **sweep)
        )

    np.testing.assert_allclose(*both_ways(weights(2, 6, *[19, 14, 15][:count]), build), atol=2e-5)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    "build",
    [
        lambda op, x, axis: op("Softmax", x, axis=axis),
        lambda op, x, axis: op("LogSoftmax", x, axis=axis),
        lambda op, x, axis: op("ArgMin", op("Round", x), axis=axis),
        lambda op, x, axis: op("ReduceL2", x, [axis, (axis + 2) % 3]),
        lambda op, x, axis: op("CumSum", op("Cast", x, to=11), axis),
        lambda op, x, axis: op("Gather", x, [[2, 0], [-1, 1]], axis=axis),
        lambda op, x, axis: op("Concat", x, op("Neg", x), axis=axis),
        lambda op, x, axis: op("Div", op("Cast", op("Exp", x), to=7), axis + 1),
        lambda op, x, axis: op("LayerNormalization", x, weights(*[37, 3, 20][axis:]), axis=axis),
    ],
)
def test_operator_along_each_axis_of_a_transposed_view(build, axis):
    found, expected = both_ways(
        weights(3, 20, 37), lambda op, x: build(op, op("Transpose", x, perm=[2, 0, 1]), axis)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="It names a processor of that kind.")
def test_products_and_tails_with_narrower_vectors():
    script = f"""
import pytest
from llvmlite import binding

features = binding.get_host_cpu_features()
features.update({{name: False for name in features if name.startswith(("avx512", "avx10"))}})
binding.get_host_cpu_features, binding.get_host_cpu_name = lambda: features, lambda: "x86-64"
status = pytest.main([{__file__!r}, "-qx", "-k", "any_size or whole_range or transposed_view"])
from wingspan.streaming.native import kernels

assert (status, kernels.LANES) == (0, 8)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
