"""In these convolutional networks, `width` is the first layer's channels, and scales the rest.

The defaults are compact. Each docstring gives the settings of the published network.
"""

import math
from collections.abc import Mapping

from wingspan.errors import OptionError
from wingspan.nets.architectures.layers import Branches, Net, Residual, Shape, Stack

_LARGE = 96  # From this side up, the published stems apply. They would leave little of less.
_VGG = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_RESNET = {10: (1, 1, 1, 1), 18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}
# A block lists its 1x1 branch, two reductions with their convolutions, and its pooled branch.
_INCEPTION = (
    [(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)],
    [
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ],
    [(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
)


def cnn(
    shape: Shape,
    outputs: int,
    *,
    width: int = 32,
    depth: int = 1,
    activation: str = "relu",
    dropout: float = 0.0,
) -> Net:
    """Build the default, shaped for accuracy per second on a CPU. `depth` counts residual layers.

    Full-size feature maps cost memory traffic, so pooling comes before normalisation, and the stem
    strides on all but small images. Those are mostly centred, so their head sees positions.
    """
    stack = Stack(shape, activation)
    small = len(stack.sides) < 3 and max(stack.sides) < _LARGE
    if len(stack.sides) == 3:  # Pooling a volume would discard seven eighths of the work.
        width = max(1, width // 2)
        stack.unit(width, 5, 2 if max(stack.sides) >= 20 else 1).unit(2 * width, 3, 2)
    else:
        if not small:
            stack.conv(width, 6, 4)
        elif max(stack.conv(width).sides) >= 20:
            stack.pool()
        stack.norm().act().conv(2 * width).pool().norm().act()
    while math.prod(stack.sides) > 100:
        stack.conv(min(stack.channels + width, 4 * width)).pool().norm().act()
    for _ in range(depth):
        stack.add(Residual(stack.fork().unit(stack.channels).layers))
    if small:
        stack.conv(3 * width).pool(3, 2, 1 - min(stack.sides) % 2).norm().act()
        stack.average(4).flatten().dense(6 * width).norm().act()
    else:
        stack.conv(4 * width).pool().norm().act().unit(4 * width).average().flatten()
    return stack.dropout(dropout).net(outputs)


def lenet(
    shape: Shape, outputs: int, *, width: int = 6, activation: str = "tanh", dropout: float = 0.0
) -> Net:
    """Build LeNet-5 by default, with every map connected to the next layer."""
    stack = Stack(shape, activation)
    stack.conv(width, 5, padding=2 if min(stack.sides) < 32 else 0, bias=True).act().pool(mean=True)
    stack.conv(width * 8 // 3, 5, padding=0, bias=True).act().pool(mean=True)
    stack.average(5).flatten().dense(20 * width).act().dense(14 * width).act()
    return stack.dropout(dropout).net(outputs)


def alexnet(
    shape: Shape, outputs: int, *, width: int = 16, activation: str = "relu", dropout: float = 0.2
) -> Net:
    """Build the one-tower AlexNet, which was published at `width=64, dropout=0.5`."""
    stack = Stack(shape, activation)
    large = max(stack.sides) >= _LARGE
    kernel, stride, window = (11, 4, 3) if large else (5, 1, 2)
    stack.conv(width, kernel, stride, padding=2, bias=True).act().pool(window)
    stack.conv(3 * width, 5, bias=True).act().pool(window)
    for multiple in (6, 4, 4):
        stack.conv(multiple * width, bias=True).act()
    stack.pool(window).average(6).flatten()
    for _ in range(2):
        stack.dropout(dropout).dense(width * width).act()
    return stack.net(outputs)


def vgg(
    shape: Shape,
    outputs: int,
    *,
    width: int = 16,
    depth: int = 11,
    activation: str = "relu",
    dropout: float = 0.2,
) -> Net:
    """Build VGG with batch normalisation, which was published at `width=64, dropout=0.5`."""
    stack = Stack(shape, activation)
    for multiple, count in zip((1, 2, 4, 8, 8), _of_depth(_VGG, depth), strict=True):
        for _ in range(count):
            stack.conv(multiple * width, bias=True).norm().act()
        if max(stack.sides) < 4:  # Later stages would see nothing new.
            break
        stack.pool()
    stack.average(7).flatten()
    for _ in range(2):
        stack.dense(width * width).act().dropout(dropout)
    return stack.net(outputs)


def resnet(
    shape: Shape,
    outputs: int,
    *,
    width: int = 16,
    depth: int = 10,
    activation: str = "relu",
    dropout: float = 0.0,
) -> Net:
    """Build ResNet, which was published at `width=64`. Depth 50 has bottleneck blocks."""
    stack = _stem(Stack(shape, activation), width)
    for stage, count in enumerate(_of_depth(_RESNET, depth)):
        for block in range(count):
            channels, stride = width << stage, 2 if stage and not block else 1
            branch, shortcut = stack.fork(), stack.fork()
            if depth < 50:
                branch.unit(channels, 3, stride).conv(channels).norm()
            else:
                branch.unit(channels, 1).unit(channels, 3, stride).conv(4 * channels, 1).norm()
            if branch.shape != stack.shape:
                shortcut.conv(branch.channels, 1, stride).norm()
            stack.add(Residual(branch.layers, shortcut.layers), branch.shape).act()
    return stack.average().flatten().dropout(dropout).net(outputs)


def inception(
    shape: Shape,
    outputs: int,
    *,
    width: int = 16,
    depth: int = 1,
    activation: str = "relu",
    dropout: float = 0.2,
) -> Net:
    """Build up to `depth` blocks a stage. At `width=64, depth=5` it is torchvision's GoogLeNet."""
    stack = _stem(Stack(shape, activation), width).unit(width, 1).unit(3 * width)
    for stage in _INCEPTION:
        stack.pool(3, 2, 1)
        for block in stage[:depth]:
            one, narrow, wide, narrower, wider, pooled = (max(1, n * width // 64) for n in block)
            branches = [
                stack.fork().unit(one, 1),
                stack.fork().unit(narrow, 1).unit(wide),
                stack.fork().unit(narrower, 1).unit(wider),
                stack.fork().pool(3, 1, 1).unit(pooled, 1),
            ]
            channels = sum(branch.channels for branch in branches)
            stack.add(Branches(branch.layers for branch in branches), (channels, *stack.sides))
    return stack.average().flatten().dropout(dropout).net(outputs)


def _stem(stack: Stack, width: int) -> Stack:
    if max(stack.sides) >= _LARGE:
        return stack.unit(width, 7, 2).pool(3, 2, 1)
    return stack.unit(width, 5, 2) if max(stack.sides) >= 20 else stack.unit(width)


def _of_depth(variants: Mapping[int, tuple[int, ...]], depth: int) -> tuple[int, ...]:
    if depth not in variants:
        raise OptionError(f"depth is one of {', '.join(map(str, variants))}, not {depth!r}.")
    return variants[depth]
