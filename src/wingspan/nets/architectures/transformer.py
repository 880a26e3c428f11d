"""The Vision Transformer attends over patches of a signal, an image or a volume."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from wingspan.errors import OptionError
from wingspan.nets.architectures.layers import CONVOLUTIONS, Net, Residual, Shape, Stack


class Tokens(nn.Module):
    """This lines the patches up behind a class token, and adds a learned position to each."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.2 * torch.randn(1, 1 + count, width))

    def forward(self, x: Tensor) -> Tensor:
        patches = x.flatten(2).transpose(1, 2)  # (batch, count, width)
        return torch.cat([self.token.expand(len(x), -1, -1), patches], dim=1) + self.positions


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)

    def forward(self, x: Tensor, bias: Tensor | None = None) -> Tensor:
        # Each is (batch, heads, tokens, width / heads).
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, bias)
        result: Tensor = self.proj(mixed.transpose(1, 2).flatten(2))
        return result


class ClassToken(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x[:, 0]


class TokenSummary(nn.Module):
    """This joins the class token to the mean of the patches, which follow `skip` other tokens."""

    def __init__(self, skip: int) -> None:
        super().__init__()
        self.skip = skip

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, 0], x[:, self.skip :].mean(dim=1)], dim=1)


def vit(
    shape: Shape,
    outputs: int,
    *,
    width: int = 64,
    depth: int = 3,
    heads: int | None = None,
    patch: int | None = None,
    activation: str = "gelu",
    dropout: float = 0.0,
) -> Net:
    """Build a Vision Transformer. It is ViT-B/16 at `width=768, depth=12, heads=12, patch=16`.

    By default a side has 4 patches, or up to 14 where they can be 16 long.
    """
    channels, *sides = shape
    heads = heads or (width // 64 if width > 128 and not width % 64 else math.gcd(width, 4))
    if width % heads:
        raise OptionError(f"width ({width}) must be a multiple of the number of heads ({heads}).")
    counts = [min(max(side // 16, 16 if len(sides) == 1 else 4), 14) for side in sides]
    sizes = [min(patch or -(-side // n), side) for side, n in zip(sides, counts, strict=True)]
    padding = [(-side % size + 1) // 2 for side, size in zip(sides, sizes, strict=True)]
    count = math.prod(-(-side // size) for side, size in zip(sides, sizes, strict=True))

    stack = Stack((width,), activation)
    stack.add(CONVOLUTIONS[len(sides)](channels, width, sizes, sizes, padding))
    stack.add(Tokens(count, width))
    for _ in range(depth):
        mix = stack.fork().add(nn.LayerNorm(width)).add(SelfAttention(width, heads))
        feed = stack.fork().add(nn.LayerNorm(width)).dense(4 * width).act().dense(width)
        stack.add(Residual(mix.dropout(dropout).layers)).add(Residual(feed.dropout(dropout).layers))
    return stack.add(ClassToken()).add(nn.LayerNorm(width)).net(outputs)
