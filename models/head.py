"""The base class of heads, which map a shape's per-view features to logits and a descriptor."""

import math
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from torch import Tensor, nn


class Range(NamedTuple):
    """The inclusive bounds of a numeric setting: `Annotated[int, Range(1, 8)]`."""

    low: float
    high: float = math.inf

    def __get_pydantic_core_schema__(self, source_type: Any, handler: Any) -> dict[str, Any]:
        bounds = {"ge": self.low, "le": self.high}
        return handler(source_type) | {k: v for k, v in bounds.items() if math.isfinite(v)}


PositiveInt = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
NonNegativeFloat = Annotated[float, Range(0)]
Fraction = Annotated[float, Range(0, 1)]


class HeadOutput(NamedTuple):
    logits: Tensor  # (batch, classes)
    descriptor: Tensor  # (batch, d); the caller normalises it
    attention: Tensor | None = None  # (batch, V); each row sums to one
    view_logits: Tensor | None = None  # (batch, n, classes), trained by an auxiliary loss


class Head(nn.Module):
    """A subclass takes `(feature_count, class_count, cameras)`, then keyword-only settings.

    `cameras` holds (V, 3) unit directions; `__init__` raises MvpipeError for an unsupported rig.
    `forward` maps (batch, V, feature_count) features to a HeadOutput.
    """

    # The permutations of the views under which the logits and the descriptor are invariant.
    invariance: ClassVar[Literal["permutation", "ring-shift", "none"]] = "none"
    # With "ring-shift", the invariance holds for shifts that are multiples of this value.
    period: int = 1
    # Training settings that override the common defaults for this head.
    defaults: ClassVar[dict[str, object]] = {}
