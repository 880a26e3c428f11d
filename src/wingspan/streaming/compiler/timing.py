"""Times one answer of a new streamer beside plain ONNX Runtime on the whole window."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from time import perf_counter

from wingspan.streaming.backend import open_graph
from wingspan.streaming.compiler.builder import Builder
from wingspan.streaming.compiler.network import Array, Network
from wingspan.streaming.compiler.site import Whole
from wingspan.streaming.engine import Engine
from wingspan.streaming.plan import Plan
from wingspan.streaming.program import Program, frames_name

_ROUNDS = 12
_ENOUGH_SECONDS = 0.2
# Below this a call's fixed cost hides the difference, and the choice would be left to chance.
_LEAST_SECONDS = 2e-4


def measure(
    program: Program, network: Network, examples: Sequence[Array], threads: int, device: str
) -> tuple[float, float]:
    """The least times of a tick and of the window, taken in turns."""
    engine, build = Engine(program, threads, device), Builder()
    given = [build.input(frames_name(i), x.shape, x.dtype) for i, x in enumerate(network.sources)]
    reader = Whole(build, dict(zip(network.sources, given, strict=True)))
    for index, node in enumerate(network.outputs):
        build.graph.output(f"y{index}", build.name(reader.whole(node)), node.dtype, node.shape)
    session = open_graph(build.graph.model().SerializeToString(), threads, device)
    feeds = {frames_name(index): example for index, example in enumerate(examples)}

    frames = [port.as_frames(x) for port, x in zip(program.ports, examples, strict=True)]
    stride = program.plan.stride
    ticks = (
        [x.take(range(n, n + stride), 0, mode="wrap") for x in frames] for n in count(0, stride)
    )
    engine.memory.age += program.settled // stride * stride + stride  # Warm-up skips some work.
    ours, plain = list[float](), list[float]()
    while len(ours) < 2 or (len(ours) < _ROUNDS and sum(plain) < _ENOUGH_SECONDS):
        ours.append(min(_seconds(partial(engine.run, next(ticks))) for _ in range(3)))
        plain.append(_seconds(partial(session.run, None, feeds)))
    return min(ours), min(plain)


def caching_loses(plan: Plan) -> bool:
    """Whether an answer is clearly slower than recomputing everything would be."""
    ours, plain = plan.seconds or (0, 0)
    return ours > max(1.05 * plain, _LEAST_SECONDS)


def _seconds(run: Callable[[], object]) -> float:
    start = perf_counter()
    run()
    return max(perf_counter() - start, 1e-7)
