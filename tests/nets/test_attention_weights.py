import numpy as np
import pytest
import torch

from wingspan.errors import OptionError
from wingspan.nets import NetClassifier
from wingspan.nets.architectures.transformer import SelfAttention


def test_the_weights_are_the_softmax_of_each_layers_queries_and_keys(make_bars):
    x, y = make_bars(6)
    net = NetClassifier("vit", width=8, depth=2, epochs=1).fit(x, y)
    weights, projected = net.attention(x), []
    for layer in net.module_.modules():
        if isinstance(layer, SelfAttention):
            layer.qkv.register_forward_hook(lambda _, inputs, output: projected.append(output))
    net.predict(x)
    q, k, _ = torch.stack(projected, dim=1).unflatten(-1, (3, 4, 2)).unbind(-3)
    expected = (torch.einsum("nlqhd,nlkhd->nlhqk", q, k) / 2**0.5).softmax(-1)
    assert weights.shape == (6, 2, 4, 17, 17)
    np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_a_network_without_attention_says_so(make_bars):
    x, y = make_bars(6)
    with pytest.raises(OptionError, match="such as vit"):
        NetClassifier("lenet", epochs=1).fit(x, y).attention(x)
