"""This module spreads one training run over processes, which take the steps that one would.

Every rank draws the same batch and varies it alike, and then runs the network on its own part.
Within `together()`, all ranks must make the same fits in the same order.
"""

import atexit
import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from wingspan.arrays import Index
from wingspan.nets.inputs import RowReader
from wingspan.nets.network import ScaledNetwork, Scored, joined
from wingspan.pacing import Pace

T = TypeVar("T")

# It takes a scaled batch, and gives the scores of a part, that part, and a factor on its loss.
Forward = Callable[[Tensor], tuple[Tensor, slice, float]]

_WAIT = timedelta(days=7)  # Rank 0 may search for long alone. One that dies closes its sockets.


class SingleProcess:
    """This process trains alone."""

    rank, count = 0, 1

    def agree(self, value: T) -> T:
        """Return rank 0's value."""
        return value

    def forward(self, network: ScaledNetwork) -> Forward:
        return lambda x: (network.finish(x), slice(None), 1)

    def advance(self, pace: Pace, loss: float) -> float:
        """End a step at rank 0's pace, and give the whole batch's loss."""
        pace.advance()
        return loss

    def scores(self, network: ScaledNetwork, x: RowReader, rows: Index) -> Scored:
        """Score as many of `rows` as the time limit allows."""
        return joined(network.scores_in_time(x, rows))


def _leave() -> None:
    """End gloo's threads while Python still runs.

    They need its lock to free the last message's tensors, and abort the process if it is ending.
    """
    time.sleep(0.2)
    gc.collect()  # A network that was wrapped for training may still hold the group.
    distributed.destroy_process_group()


class RankGroup(SingleProcess):
    """The processes that `torchrun` started train together."""

    def __init__(self) -> None:
        if not distributed.is_initialized():
            if is_cuda := torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            backend = "cpu:gloo,cuda:nccl" if is_cuda else "gloo"
            distributed.init_process_group(backend, timeout=_WAIT)
            atexit.register(_leave)
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    @contextmanager
    def together(self) -> Iterator[None]:
        token = _present.set(self)
        try:
            yield
        finally:
            _present.reset(token)

    def agree(self, value: T) -> T:
        box = [value]
        distributed.broadcast_object_list(box, src=0)
        return box[0]

    def forward(self, network: ScaledNetwork) -> Forward:
        # A static graph may have parameters that no step uses, such as an empty embedding.
        module = DistributedDataParallel(network.module, static_graph=True)
        shared = ScaledNetwork(network.scaler, module, network.resize)

        def run(x: Tensor) -> tuple[Tensor, slice, float]:
            start, stop = (len(x) * rank // self.count for rank in (self.rank, self.rank + 1))
            # With more ranks than rows, some run a row that counts for nothing.
            part = slice(start, max(stop, start + 1))
            with _WholeBatch(len(x), part, weight=1 if stop > start else 0):
                scores = shared.finish(x[part])
            return scores, part, self.count * (stop - start) / len(x)  # Gradients are averaged.

        return run

    def advance(self, pace: Pace, loss: float) -> float:
        pace.advance()
        progress = [pace.reached, pace.is_stopped] if self.rank == 0 else [0, 0]
        figures = torch.tensor([loss / self.count, *progress], dtype=torch.float64)
        loss, pace.reached, stops = _total(figures).tolist()
        pace.is_stopped = bool(stops)
        return float(loss)

    def scores(self, network: ScaledNetwork, x: RowReader, rows: Index) -> Scored:
        own = network.scores_in_time(x, np.array_split(rows, self.count)[self.rank])
        parts: list[list[Scored]] = [[]] * self.count
        distributed.all_gather_object(parts, own)
        return joined([block for part in parts for block in part])


_present: ContextVar[RankGroup | None] = ContextVar("ranks", default=None)


def present() -> SingleProcess:
    """Return the processes that share the fit in progress."""
    return _present.get() or SingleProcess()


def _total(values: Tensor) -> Tensor:
    distributed.all_reduce(values)
    return values


class _WholeBatch(TorchFunctionMode):
    """In this mode, dropout and batch normalisation treat a part as they would the whole batch."""

    def __init__(self, rows: int, part: slice, weight: float) -> None:
        super().__init__()
        self._rows, self._part, self._weight = rows, part, weight

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalise(*args, **kwargs)
        is_ours = func is functional.dropout and len(args[0]) == self._part.stop - self._part.start
        if is_ours and kwargs["training"] and kwargs["p"]:
            [x] = args  # The mask is drawn in the order of memory.
            shape = (self._rows, *x.shape[1:])
            whole = torch.empty_permuted(shape, x.dim_order(), dtype=x.dtype, device=x.device)
            return x * func(whole.fill_(1), kwargs["p"])[self._part]
        return func(*args, **kwargs)

    def _normalise(self, x: Tensor, *running: Tensor | None, **given: Any) -> Tensor:
        """Normalise by the statistics of all ranks, as SyncBatchNorm would if it ran on a CPU."""
        statistics = torch.batch_norm_update_stats(x.detach(), None, None, 0)
        mean, variance = (each.double() for each in statistics)
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean**2])
        counts, sums, squares = _total(moments * self._weight * (x.numel() // x.shape[1]))
        mean = sums / counts
        variance = (squares / counts - mean**2).clamp(min=0)
        unbiased = variance * counts / (counts - 1).clamp(min=1)
        for kept, new in zip(running, (mean, unbiased), strict=True):
            if kept is not None:
                kept.lerp_(new.to(kept.dtype), given["momentum"])
        dtype = torch.promote_types(x.dtype, torch.float32)
        mean, variance, share = (v.to(dtype) for v in (mean, variance, self._weight / counts))
        weight = torch.ones_like(mean) if given["weight"] is None else given["weight"]
        bias = torch.zeros_like(mean) if given["bias"] is None else given["bias"]
        return cast(Tensor, _Normalise.apply(x, weight, bias, mean, variance, share, given["eps"]))


class _Normalise(torch.autograd.Function):
    """This normalises by given statistics, in which each of this rank's cells has `share`."""

    @staticmethod
    def forward(context: Any, *given: Any) -> Tensor:
        x, weight, bias, mean, variance, share, context.eps = given
        context.save_for_backward(x, weight, mean, variance, share)
        return functional.batch_norm(x, mean, variance, weight, bias, eps=context.eps)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, mean, variance, share), eps = context.saved_tensors, context.eps
        inverse = (variance + eps).rsqrt()
        direct, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
            *gradients, x, weight, mean, variance, mean, inverse, False, eps, [True] * 3
        )
        # What reaches x through the statistics is a line in the normalised x.
        slope, offset = _total(torch.stack([by_weight, by_bias])) * (share * weight * inverse)
        indirect = functional.batch_norm(x, mean, variance, slope, offset, eps=eps)
        return direct.sub_(indirect), by_weight, by_bias, None, None, None, None
