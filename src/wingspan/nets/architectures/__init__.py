"""The architectures. Each is a function of one example's shape, channels first, and the outputs.

>>> sum(weights.numel() for weights in lenet((1, 32, 32), 10).parameters())
61706
"""

from collections.abc import Callable

from wingspan.nets.architectures.convolutional import alexnet, cnn, inception, lenet, resnet, vgg
from wingspan.nets.architectures.layers import Net
from wingspan.nets.architectures.perceptron import mlp
from wingspan.nets.architectures.transformer import vit

ARCHITECTURES: dict[str, Callable[..., Net]] = {
    "mlp": mlp,
    "cnn": cnn,
    "lenet": lenet,
    "alexnet": alexnet,
    "vgg": vgg,
    "resnet": resnet,
    "inception": inception,
    "vit": vit,
}

__all__ = [
    "ARCHITECTURES",
    "Net",
    "alexnet",
    "cnn",
    "inception",
    "lenet",
    "mlp",
    "resnet",
    "vgg",
    "vit",
]
