"""Time published networks beside their peers, on one thread.

    python benchmarks/streaming_families.py [TABLE [NAME ...]]

The tables are `hop` and `window` (one answer under each contract, against plain ONNX Runtime on the
window), `decoding` (against transformers' own cache), `chunk` (against ONNX Runtime on a chunk and
its context) and `tract` (against its pulse mode). All are printed by default. A peer runs the
quicker of PyTorch's two exports. Contenders take turns, and each figure is the best of several
turns, in the processor time of the calling thread.
"""

import contextlib
import itertools
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import streaming_models
import streaming_published as published
import torch
from streaming_published import CASES, CLIP_CASES, Case, noise
from torch import nn

from wingspan.runtime import open_session
from wingspan.streaming import convert
from wingspan.streaming.compiler import Stopwatch, capture, simplify

ROUNDS, SECONDS_PER_TURN = 7, 0.1
CHUNK = 160
# The networks that tract pulses. Any of the others can be named as well.
PULSED = {
    "tcn": Case(lambda: streaming_models.TCN().blocks, noise(1, 64, None), 256),
    "keyword-body": Case(lambda: published.KeywordSpotter().body, noise(1, 40, None), 200),
    "strided-encoder": Case(published.strided_encoder, noise(1, 1, None), 16000),
    **{name: CASES[name] for name in ("wavenet", "pytorch-tcn")},
}


def main_output(output):
    while not hasattr(output, "shape"):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output


class Exportable(nn.Module):
    """The module with its constant inputs bound, giving only its main output."""

    def __init__(self, module, constants):
        super().__init__()
        self.module, self.constants = module, constants
        self.keywords = {"use_cache": False} if hasattr(module, "generate") else {}

    def forward(self, x):
        return main_output(self.module(x, *self.constants, **self.keywords))


class Subject:
    """A case's network, its streamer, and the stream's hops."""

    def __init__(self, case):
        torch.manual_seed(0)
        self.case, self.module, example = case, case.build().eval(), case.inputs(case.window)
        self.streamer = convert(self.module, example, case.time_axis, case.contract)
        self.clip, *constants = example if isinstance(example, tuple) else [example]
        self.axis = case.time_axis[0] if constants else case.time_axis
        self.exportable = Exportable(self.module, constants).eval()

    def chunks(self, size):
        whole = [x for x in self.clip.split(size, self.axis) if x.shape[self.axis] == size]
        return [x.contiguous().numpy() for x in whole]

    def feeder(self, size):
        """A function that feeds the next chunk to the streamer, once it has warmed up."""
        streamer, chunks = self.streamer, itertools.cycle(self.chunks(size))
        room = (streamer.plan.limit or 2**62) // size

        def restarted():
            while True:
                streamer.reset()
                yield from itertools.islice(chunks, room)

        source = restarted()
        for _ in range(-(-streamer.program.settled // size) + 1):
            streamer.feed(next(source))
        return lambda: streamer.feed(next(source))

    def whole_window(self):
        """Runs the window in ONNX Runtime as Wingspan writes it, with nothing cached."""
        captured = capture(self.exportable, self.clip, self.axis, None)
        return Stopwatch(simplify(captured.network), captured.examples, 1, "cpu").run_plain

    def error(self):
        """The largest difference from PyTorch, relative to its largest output.

        The recording is two windows long, or one where a bound applies beyond that.
        """
        plan, case = self.streamer.plan, self.case
        longer = case.contract == "stream" and not plan.bounds
        given = case.inputs(
            case.window + (case.window // plan.stride * plan.stride if longer else 0)
        )
        given = given if isinstance(given, tuple) else (given,)
        expected = main_output(self.module(*given)).numpy()
        self.streamer.reset()
        found = main_output(self.streamer.feed(given[0]))
        found = found if case.contract == "stream" else found[-1]
        shared = expected[tuple(map(slice, found.shape))]
        return np.abs(found - shared).max() / np.abs(expected).max()


@contextlib.contextmanager
def silenced():
    """Drop what the exporters print, some of it from C++, when they fail."""
    saved = [os.dup(1), os.dup(2)]
    with Path(os.devnull).open("w") as null:
        for stream in (1, 2):
            os.dup2(null.fileno(), stream)
    try:
        yield
    finally:
        sys.stdout.flush()
        for stream, copy in enumerate(saved, 1):
            os.dup2(copy, stream)
            os.close(copy)


def from_each_export(open_peer, module, clip, **settings):
    """`open_peer(path)` for the module's ONNX form from each of PyTorch's two exporters.

    An exporter or a peer that fails is left out. Each has errors of its own.
    """
    peers, settings = [], {"input_names": ["x"], "external_data": False, **settings}
    for dynamo in (False, True):
        with tempfile.TemporaryDirectory() as folder, silenced(), contextlib.suppress(Exception):
            path = Path(folder, "model.onnx")
            torch.onnx.export(module, (clip,), path, dynamo=dynamo, **settings)
            peer = open_peer(path)
            peer()
            peers.append(peer)
    return peers


def onnx_runtime(module, clip):
    def open_peer(path):
        return partial(open_session(path.read_bytes(), 1).run, None, {"x": clip.numpy()})

    return from_each_export(open_peer, module, clip)


def turn(run):
    """The mean time of a call, so that a step's occasional copies count."""
    run()
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < SECONDS_PER_TURN:
        for _ in range(batch := 1 + calls // 4):
            run()
        calls += batch
    return elapsed / calls


def race(peers, ours):
    """The times of the quickest of `peers`, and of `ours`."""
    *theirs, own = np.min([[turn(run) for run in (*peers, ours)] for _ in range(ROUNDS)], 0)
    return min(theirs), own


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def compared(theirs, ours):
    return f"{1e3 * theirs:.3g} ms", f"{1e3 * ours:.3g} ms", f"{theirs / ours:.3g}x"


def hop(names, cases=CASES):
    header("Network", "Window", "Hop", "Delay", "Error", "ONNX Runtime", "Wingspan", "Ratio")
    for name in names or cases:
        subject = Subject(cases[name])
        plan, error = subject.streamer.plan, subject.error()
        peers, ours = onnx_runtime(subject.exportable, subject.clip), subject.feeder(plan.stride)
        if not peers:  # Neither exporter can write this network.
            peers, name = [subject.whole_window()], f"{name}*"
        times = race(peers, ours)
        row(name, plan.window, plan.stride, plan.delay, f"{error:.0e}", *compared(*times))


def cached_decoder(module, tokens):
    """Decodes with the model's own cache, which is started again whenever it holds a window."""

    def decoding():
        while True:
            cache = {}
            for token in tokens.split(1, 1):
                output = module(token, use_cache=True, **cache)
                cache = {name: value for name, value in output.items() if name != "logits"}
                yield

    return decoding().__next__


def decoding(names):
    header("Network", "transformers", "Wingspan", "Ratio")
    for name in names or ["llama", "mistral", "gpt2", "mamba"]:
        subject = Subject(CASES[name])
        with torch.inference_mode():
            row(
                name,
                *compared(*race([cached_decoder(subject.module, subject.clip)], subject.feeder(1))),
            )


def chunk(names):
    header("Network", "Chunk", "Context", "ONNX Runtime", "Wingspan", "Ratio")
    for name in names or ["wavenet", "pytorch-tcn"]:
        subject = Subject(CASES[name])
        context = subject.streamer.plan.receptive_field - 1
        peers = onnx_runtime(subject.exportable, subject.case.inputs(CHUNK + context))
        row(name, CHUNK, context, *compared(*race(peers, subject.feeder(CHUNK))))


def pulsed(subject, size):
    """Functions that feed tract the next chunk; none if it cannot pulse the network."""
    import tract

    sizes = [*map(str, subject.clip.shape), "f32" if subject.clip.is_floating_point() else "i64"]
    sizes[subject.axis] = "S"

    def open_peer(path):
        model = tract.onnx().load(path)
        model.set_input_fact(0, ",".join(sizes))
        model.set_output_fact(0, None)
        model = model.into_model()
        model.transform(tract.Pulse(size, symbol="S"))
        state, chunks = model.into_runnable().spawn_state(), itertools.cycle(subject.chunks(size))
        return lambda: state.run([next(chunks)])[0].to_numpy()

    axes = {"x": {subject.axis: "S"}}
    return from_each_export(open_peer, subject.exportable, subject.clip, dynamic_axes=axes)


def tract_pulse(names):
    header("Network", "Pulse", "tract", "Wingspan", "Ratio")
    for name in names or PULSED:
        subject = Subject((CASES | PULSED)[name])
        stride = subject.streamer.plan.stride
        for size in [stride, 16 * stride] + ([CHUNK] if stride == 1 else []):
            if not (peers := pulsed(subject, size)):
                row(name, size, "does not convert", "", "")
                break
            row(name, size, *compared(*race(peers, subject.feeder(size))))


TABLES = {
    "hop": hop,
    "window": partial(hop, cases=CLIP_CASES),
    "decoding": decoding,
    "chunk": chunk,
    "tract": tract_pulse,
}


def main(arguments):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    with torch.no_grad():
        for table in arguments[:1] or TABLES:
            TABLES[table](arguments[1:])


if __name__ == "__main__":
    main(sys.argv[1:])
