"""Charts. Matplotlib draws marks and numbers; the words are left to the browser and its fonts."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from PIL import Image

# The first six stay apart with the common kinds of colour blindness.
COLOURS = (
    *("#2463a6", "#e08214", "#1b9e77", "#c2589b", "#63b5e5", "#7a4f1d"),
    *("#d9c22e", "#6a51a3", "#c0392b", "#8bbf4d", "#12404a", "#f0a3a3"),
)
BLUE, ORANGE, GREY, INK = *COLOURS[:2], "#8b95a1", "#3d4854"

Span = tuple[float, float]


@dataclass(frozen=True)
class Marks:
    x: ArrayLike
    y: ArrayLike
    # For bars or a band, y is the lows and the highs.
    style: Literal["line", "trace", "points", "dots", "spots", "guide", "bars", "band"] = "line"
    colour: str = BLUE
    name: str = ""  # In the legend.


_STYLES = {
    "line": {"linewidth": 1.7, "linestyle": "-", "marker": ""},
    "trace": {"linewidth": 1, "linestyle": "-", "marker": "o", "markersize": 1.2, "zorder": 3},
    "points": {"linewidth": 1.7, "linestyle": "-", "marker": "o", "markersize": 4.5},
    "dots": {"linestyle": "", "marker": "o", "markeredgewidth": 0},
    "spots": {"linestyle": "", "marker": "o", "markersize": 7.5, "markeredgecolor": "white"},
    "guide": {"linewidth": 1, "linestyle": (0, (4, 3)), "marker": "", "zorder": 3},
}


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    x_label: str
    y_label: str
    marks: Sequence[Marks]
    limits: tuple[Span, Span] | None = None
    ground: np.ndarray | None = None  # Colours that fill the limits, from the bottom row up.
    whole_x: bool = False
    x_ticks: Sequence[tuple[float, str]] = ()  # These replace the numbers, as dates do.

    @property
    def legend(self) -> list[tuple[str, str]]:
        return [(marks.colour, marks.name) for marks in self.marks if marks.name]

    def draw(self) -> str:
        """As a data URL."""
        figure = Figure((4.3, 3.1))
        figure.set_layout_engine("none")  # The caller's own settings may name one.
        axes = figure.add_axes((0.1, 0.085, 0.86, 0.895))
        if self.ground is not None and self.limits:
            extent = (*self.limits[0], *self.limits[1])
            axes.imshow(
                self.ground, origin="lower", extent=extent, aspect="auto", interpolation="none"
            )
        dots = sum(np.size(marks.x) for marks in self.marks if marks.style == "dots")
        for marks in self.marks:
            _add(axes, marks, is_crowded=dots > 300, has_ground=self.ground is not None)
        if self.limits:
            axes.set(xlim=self.limits[0], ylim=self.limits[1])
        self._rule(axes)
        out = io.BytesIO()
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(out, format="svg", transparent=True, metadata=blank)
        return _url("svg+xml", out.getvalue())

    def _rule(self, axes: Axes) -> None:
        """Ticks written in full, and as much room as they need."""
        up, up_texts = _ticks(axes.get_ylim(), 6, False)
        across, texts = _ticks(axes.get_xlim(), 6, self.whole_x)
        if (longest := max(map(len, texts), default=0)) > 6:
            across, texts = _ticks(axes.get_xlim(), max(2, 32 // longest), self.whole_x)
        if self.x_ticks:
            across, texts, longest = [*dict(self.x_ticks)], [*dict(self.x_ticks).values()], 3
        axes.set_xticks(across, texts)
        axes.set_yticks(up, up_texts)
        left = 0.025 + 0.021 * max([3, *map(len, up_texts)])
        axes.set_position((left, 0.085, 0.985 - 0.009 * longest - left, 0.895))
        axes.tick_params(length=0, pad=5, labelsize=9.5, labelcolor="#5b6673")
        axes.spines[:].set_visible(False)
        axes.grid(False)
        if self.ground is None:
            axes.grid(True, color="#e4e8ec", linewidth=0.7, linestyle="-")


def _add(axes: Axes, marks: Marks, is_crowded: bool, has_ground: bool) -> None:
    if marks.style == "bars":
        axes.vlines(marks.x, *np.asarray(marks.y), color=marks.colour, alpha=0.4, linewidth=1.7)
        return
    if marks.style == "band":
        axes.fill_between(marks.x, *np.asarray(marks.y), color=marks.colour, alpha=0.6, linewidth=0)
        return
    [line] = axes.plot(marks.x, marks.y, color=marks.colour)
    line.set(**_STYLES[marks.style])
    if marks.style == "dots":
        line.set(markersize=3 if is_crowded else 4.5, alpha=0.35 if is_crowded else 0.65)
    if has_ground:
        line.set(markersize=4.5, alpha=1, markeredgewidth=0.5, markeredgecolor="white")


def _ticks(span: Span, most: int, whole: bool) -> tuple[list[float], list[str]]:
    found = MaxNLocator(most, steps=[1, 2, 2.5, 5, 10], integer=whole).tick_values(*span)
    step = found[1] - found[0]
    ticks = [round(tick / step, 6) * step + 0.0 for tick in found if span[0] <= tick <= span[1]]
    return ticks, [f"{tick:,.12g}" for tick in ticks]


def padded(values: np.ndarray) -> Span:
    low, high = float(values.min()), float(values.max())
    room = 0.04 * (high - low) or 0.04 * abs(high) or 1
    return low - room, high + room


def as_bytes(views: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return pictures of any type and channels as bytes of red, green and blue, on one scale."""
    views = [view[..., :3] if view.shape[-1] in (3, 4) else view[..., [0, 0, 0]] for view in views]
    low, high = min(view.min() for view in views), max(view.max() for view in views)
    if views[0].dtype != np.uint8 or high < 32:  # Such as a mask of zeros and ones.
        views = [(255 * ((view - low) / ((high - low) or 1))).astype(np.uint8) for view in views]
    return views


def picture(pixels: np.ndarray, form: str = "png") -> str:
    """Bytes of shape (height, width) or (height, width, 3), as a data URL."""
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, form, quality=88)
    return _url(form, out.getvalue())


def _url(form: str, content: bytes) -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"
