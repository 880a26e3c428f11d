"""Each architecture is a function of one example's shape, channels first, and the outputs.

>>> sum(weights.numel() for weights in lenet((1, 32, 32), 10).parameters())
61706
"""

from collections.abc import Callable

from wingspan.nets.architectures.convolutional import alexnet, cnn, inception, lenet, resnet, vgg
from wingspan.nets.architectures.layers import Net as Net
from wingspan.nets.architectures.perceptron import mlp
from wingspan.nets.architectures.transformer import vit

_ALL: list[Callable[..., Net]] = [mlp, cnn, lenet, alexnet, vgg, resnet, inception, vit]
ARCHITECTURES = {make.__name__: make for make in _ALL}

__all__ = ["ARCHITECTURES", "alexnet", "cnn", "inception", "lenet", "mlp", "resnet", "vgg", "vit"]
