"""Time a streamed step beside recomputing the window, on one thread.

    python benchmarks/streaming.py [NAME ...]    speed-ups; every model by default
    python benchmarks/streaming.py torchvision   conversion times of the four video models
    python benchmarks/streaming.py memory        resident memory over a million steps

The peers are eager PyTorch (with its fused Transformer path on), the same window in ONNX Runtime,
and continual-inference if it is installed. Contenders take turns, and each figure is a median
of the calling thread's processor time.
"""

import itertools
import statistics
import sys
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import streaming_models as models
import torch
from torch import nn

from wingspan.runtime import open_session
from wingspan.streaming import compiler, convert

# The network, its example's shape, its time axis, and the contract.
CASES = {
    "tcn": (models.TCN, (1, 16, 256), 2, "window"),
    "res10": (models.res10, (1, 3, 16, 64, 64), 2, "stream"),
    "x3d-like": (models.x3d_like, (1, 3, 16, 112, 112), 2, "stream"),
    "1-block-120": (partial(models.Transformer, 1, 120), (1, 120, 192), 1, "window"),
    "1-block-1000": (partial(models.Transformer, 1, 1000), (1, 1000, 192), 1, "window"),
    "2-blocks-120": (partial(models.Transformer, 2, 120), (1, 120, 192), 1, "window"),
    "2-blocks-1000": (partial(models.Transformer, 2, 1000), (1, 1000, 192), 1, "window"),
    "4-banded-120": (partial(models.Transformer, 4, 120, 30), (1, 120, 192), 1, "window"),
}
ROUNDS, SECONDS_PER_TURN = 5, 0.15


def continual_twin(module, window):
    """The same network in continual-inference. It asserts on what it does not support."""
    import continual as co

    twin = partial(continual_twin, window=window)
    match module:
        case models.Transformer() if module.mask is None:
            return co.TransformerEncoder.build_from(module.encoder, window)
        case models.Transformer():
            raise AssertionError("it has no banded attention")
        case models.TCN():
            head = co.Linear.build_from(module.head, channel_dim=1)
            return co.Sequential(twin(module.stem), twin(module.blocks), head)
        case models.CausalConv():
            padding = 2 * module.dilation[0]
            sizes = module.in_channels, module.out_channels, module.kernel_size
            return co.Conv1d(*sizes, padding=padding, dilation=module.dilation)
        case models.Residual():
            branches = co.BroadcastReduce(twin(module.body), twin(module.shortcut))
            return co.Sequential(branches, nn.ReLU())
        case nn.Sequential():
            return co.Sequential(*map(twin, module))
        case nn.Identity():
            return co.Identity()
        case nn.AdaptiveAvgPool3d():
            return co.AdaptiveAvgPool3d((1, 1, 1), kernel_size=window)
        case nn.Flatten():
            return co.Lambda(lambda x: x.flatten(2), takes_time=True)
        case nn.Linear():
            return co.Linear.build_from(module, channel_dim=1)
    return co.continual(module)


def warmed(step, frames, count):
    """A function that feeds `step` its next frame, once it has had `count` of them."""
    frames = itertools.cycle(frames)
    for _ in range(count):
        answer = step(next(frames))
    assert answer is not None
    return lambda: step(next(frames))


def contenders(name):
    build, shape, time_axis, contract = CASES[name]
    module, clip = build().eval(), torch.randn(shape)
    frames = [frame.contiguous() for frame in clip.unbind(time_axis)]
    streamer = convert(module, clip, time_axis, contract)
    exported = torch.onnx.export(module, (clip,), input_names=["x"], verbose=False).model_proto
    session, feed = open_session(exported.SerializeToString(), 1), {"x": clip.numpy()}
    warmup = streamer.program.settled + 1
    found = {
        "eager": lambda: module(clip),
        "ONNX Runtime": lambda: session.run(None, feed),
        "Wingspan": warmed(streamer.step, [frame.numpy() for frame in frames], warmup),
    }
    if find_spec("continual"):
        try:
            twin = continual_twin(module, shape[time_axis]).eval()
        except AssertionError as error:
            print(f"continual-inference does not run {name}: {error}", file=sys.stderr)
        else:
            with torch.inference_mode():
                found["co"] = warmed(twin.forward_step, frames, warmup)
    return found


def turn(run):
    """The mean time of a call, so that a step's occasional copies count."""
    run()
    start, calls = time.thread_time(), 0
    while (elapsed := time.thread_time() - start) < SECONDS_PER_TURN:
        run()
        calls += 1
    return elapsed / calls


def speed(names):
    print("| Model | Eager window | ONNX Runtime window | continual-inference | Wingspan | Step |")
    print("|---|---|---|---|---|---|")
    for name in names:
        runs = contenders(name)
        with torch.inference_mode():
            rounds = [{who: turn(run) for who, run in runs.items()} for _ in range(ROUNDS)]
        took = {who: statistics.median(times[who] for times in rounds) for who in runs}
        ratios = [
            f"{took['eager'] / took[who]:.3g}x" if who in took else "-"
            for who in ("ONNX Runtime", "co", "Wingspan")
        ]
        cells = [name, f"{1e3 * took['eager']:.3g} ms", *ratios, f"{1e3 * took['Wingspan']:.3g} ms"]
        print("|", " | ".join(cells), "|", flush=True)


def torchvision_models(names):
    from torchvision.models import video

    def timed_check(*args, **keywords):
        marks.append(time.thread_time())
        return check(*args, **keywords)

    check = compiler.check
    print("| Model | Contract | Compile | Self-check | Stride | Delay | Fewer operations |")
    print("|---|---|---|---|---|---|---|")
    names = names or ["r3d_18", "mc3_18", "r2plus1d_18", "s3d"]
    for name, contract in itertools.product(names, ["window", "stream"]):
        side = 224 if name == "s3d" else 112
        module, clip = getattr(video, name)(), torch.randn(1, 3, 16, side, side)
        marks = [time.thread_time()]
        with patch.object(compiler, "check", timed_check):
            plan = convert(module, clip, 2, contract).plan
        seconds = [f"{part:.1f} s" for part in np.diff([*marks, time.thread_time()])]
        saving = f"{plan.operations_before / plan.operations_after:.2f}x"
        cells = [name, contract, *seconds, plan.stride, plan.delay, saving]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def resident_kilobytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS"))


def memory():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    attention = nn.Sequential(layer, nn.Flatten(), nn.Linear(8 * 16, 2))
    for name, streamer in [
        ("TCN", convert(models.TCN(), torch.randn(1, 16, 256))),
        ("small Transformer", convert(attention, torch.randn(1, 8, 16), 1)),
    ]:
        frames, sizes = list(np.random.default_rng(0).random((1000, 1, 16), np.float32)), []
        for _ in range(1000):
            for frame in frames:
                streamer.step(frame)
            sizes.append(resident_kilobytes())
        print(f"{name}: grew by {sizes[-1] - sizes[0]} kB from step 1,000 to step 1,000,000")


def main(arguments):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    match arguments:
        case ["torchvision", *names]:
            torchvision_models(names)
        case ["memory"]:
            memory()
        case _:
            speed(arguments or CASES)


if __name__ == "__main__":
    main(sys.argv[1:])
