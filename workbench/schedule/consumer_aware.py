"""Inlining across squeezed axes."""

from __future__ import annotations

from collections.abc import Mapping

from workbench.analysis.limits import Limits
from workbench.ir.ops import TensorId


def past_squeezes(
    limits: Limits, wanted: Mapping[TensorId, int], classic: Mapping[TensorId, int]
) -> dict[TensorId, int]:
    return dict(classic)
