"""The pictures of a state's circular buffers and TMA copies."""

from typing import Any

from workbench.api.fusion import Fusion
from workbench.diagnostics import Error


def has_copy_pictures(fusion: Fusion) -> bool:
    return any(tensor.circular_buffer or tensor.op_type.is_tma for tensor in fusion._state.live)


def copy_pictures(fusion: Fusion) -> dict[str, Any]:
    """An SVG for each, or else the reason why it has none, which does not cost the others theirs."""
    svgs, refusals = list[str](), list[str]()
    for tensor in fusion._state.live:
        try:
            if tensor.circular_buffer:
                svgs.append(fusion.timeline(tensor.name).svg())
        except Error as error:
            refusals.append(str(error))
        try:
            if tensor.op_type.is_tma:
                svgs.append(fusion.tensor_map(tensor.name).svg())
        except Error as error:
            refusals.append(str(error))
    return {"svgs": svgs, "refusals": list(dict.fromkeys(refusals))}
