"""The pictures of a state's circular buffers and TMA copies."""

from typing import Any

from workbench.api.fusion import Fusion
from workbench.diagnostics import Error


def has_copy_pictures(fusion: Fusion) -> bool:
    return any(tensor.circular_buffer or tensor.op_type.is_tma for tensor in fusion._state.live)


def copy_pictures(fusion: Fusion) -> dict[str, Any]:
    """An SVG for each, or else the reason why it has none, which does not cost the others theirs."""
    svgs, refusals = [], {}
    for tensor in fusion._state.live:
        views = [fusion.timeline] if tensor.circular_buffer else []
        for view in [*views, fusion.tensor_map] if tensor.op_type.is_tma else views:
            try:
                svgs.append(view(tensor.name).svg())
            except Error as error:
                refusals[str(error)] = None
    return {"svgs": svgs, "refusals": list(refusals)}
