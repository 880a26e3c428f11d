"""What the schemas of sensor recordings and of video share. Their models stream."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from wingspan.data.schema import Schema

if TYPE_CHECKING:
    from wingspan.graph import Graph

Window = Annotated[int, Meta(ge=2, le=2**16)]


@dataclass(frozen=True)
class TemporalSchema(Schema):
    """A schema whose input `x` is a timeline.

    In an exported graph, `x` is the frames of one recording as the user has them. An optional
    input, `shown`, picks the answer that each of the user's frames gets.
    """

    window: Window  # How many frames an answer looks back on.

    @property
    def fed_back(self) -> list[int]:
        """In a forecast, the channel that holds each target's present value."""
        return []

    @property
    def first_values(self) -> Sequence[float]:
        """What stands in for each channel until it has had a value, if values may be missing."""
        return ()

    @property
    @abstractmethod
    def frame_description(self) -> str | list[str]:
        """What one frame holds, for the metadata of an exported step."""

    @abstractmethod
    def add_frames(self, graph: "Graph") -> str:
        """Add an input for some frames of an exported `x`, and return them as the model's."""
