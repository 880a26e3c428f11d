"""Lowerings of Fourier transforms. The short-time ones are a sliding window and a linear layer."""

from typing import Any

import numpy as np

from wingspan.streaming.compiler.capture.complex_numbers import (
    Complex,
    as_complex,
    lowers_complex,
    side_by_side,
)
from wingspan.streaming.compiler.capture.registry import Call, NoRuleError, fixed, lowers
from wingspan.streaming.compiler.network import Array, Node, constant
from wingspan.streaming.compiler.rules.arithmetic import affine, apply, ones_like
from wingspan.streaming.compiler.rules.fourier import real_signal, real_spectrum
from wingspan.streaming.compiler.rules.layout import concat, cut, pad, swap
from wingspan.streaming.compiler.rules.sliding import Sweep, patches
from wingspan.streaming.compiler.rules.upsampling import overlap_add

# The transform of a whole window is longer than this, and is left to ONNX Runtime's own.
_LONGEST = 8192
_LONGEST_COMPLEX = 512


def _window(window: Node | None, length: int | None, size: int) -> Array:
    """The window, centred in a frame of `size` samples."""
    values = np.ones(length or size) if window is None else fixed(window).astype(np.float64)
    return np.pad(values, ((size - len(values)) // 2, -(-(size - len(values)) // 2)))


@lowers_complex("stft")
def _stft(
    call: Call,
    x: Node,
    size: int,
    hop: int | None,
    length: int | None,
    window: Node | None,
    normalised: bool,
    one_sided: bool | None,
    *rest: Any,
) -> Complex:
    if isinstance(x, Complex) or isinstance(window, Complex) or len(rest) > 2 or any(rest[1:]):
        raise NoRuleError
    weights = _window(window, length, size) * (size**-0.5 if normalised else 1)
    frames = patches(x, -1, Sweep(size, hop or size // 4))
    spectrum = _forward(frames, weights, size if one_sided is False else size // 2 + 1)
    return spectrum.each(lambda part: swap(part, -1, -2))


@lowers_complex("istft")
def _istft(
    call: Call,
    spectrum: Complex,
    size: int,
    hop: int | None,
    length: int | None,
    window: Node | None,
    centred: bool,
    normalised: bool,
    *_: Any,
) -> Node:
    if call.dtype.kind == "c" or isinstance(window, Complex):
        raise NoRuleError
    hop, weights = hop or size // 4, _window(window, length, size)
    spectrum = spectrum.each(lambda part: swap(part, -1, -2))
    frames = _inverse(spectrum, weights * (size**-0.5 if normalised else 1 / size))
    # The windows overlap less at the ends. Ones that flow with the frames count this in a stream
    # too.
    squares = constant(weights**2, frames.dtype)
    envelope = apply("Mul", ones_like(cut(frames, -1, 0, 1)), squares)
    start, known = size // 2 if centred else 0, (frames.shape[-2] - 1) * hop + size
    signal = apply("Div", overlap_add(frames, -2, hop), overlap_add(envelope, -2, hop))
    signal = cut(signal, -1, start, min(start + call.shape[-1], known))
    return pad(signal, -1, 0, call.shape[-1] - signal.shape[-1], 0.0)


def _forward(x: Node, weights: Array, bins: int) -> Complex:
    return Complex(*real_spectrum(x, weights, bins))


def _inverse(spectrum: Complex, weights: Array) -> Node:
    bins = len(weights) // 2 + 1
    spectrum = spectrum.each(lambda part: pad(part, -1, 0, bins - part.shape[-1], 0.0))
    return real_signal(spectrum.real, spectrum.imag, weights)


@lowers_complex("fft_fft fft_ifft fft_irfft fft_rfft")
def _fft(
    call: Call, x: Node | Complex, size: int | None, axis: int, norm: str | None
) -> Node | Complex:
    backward = call.name.startswith("fft_i")
    size = size or (call.shape if call.name == "fft_irfft" else x.shape)[axis]
    if size > _LONGEST or as_complex(x).real.dtype.kind != "f":
        raise NoRuleError
    scale = size**-0.5 if norm == "ortho" else 1 / size if backward == (norm != "forward") else 1
    z = as_complex(x).each(lambda part: swap(part, axis, -1))
    if call.name == "fft_irfft":
        return swap(_inverse(z, np.full(size, scale)), axis, -1)
    z = z.each(lambda part: pad(part, -1, 0, size - part.shape[-1], 0.0))
    if isinstance(x, Node) and not backward:
        z = _forward(z.real, np.full(size, scale), call.shape[axis])
    elif size <= _LONGEST_COMPLEX:
        waves = scale * (
            np.fft.ifft(np.eye(size), norm="forward") if backward else np.fft.fft(np.eye(size))
        )
        weight = np.block([[waves.real, waves.imag], [-waves.imag, waves.real]])
        both = affine(concat([z.real, z.imag], -1), weight.astype(z.real.dtype))
        z = Complex(cut(both, -1, 0, size), cut(both, -1, size, None))
    else:
        raise NoRuleError
    return z.each(lambda part: swap(part, axis, -1))


@lowers("stft.default")
def _stft_as_pairs(call: Call, *arguments: Any) -> Node:
    return side_by_side(call, _stft(call, *arguments))
