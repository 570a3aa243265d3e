"""What pads fill with. The IR leaves that out, but the CUDA and the script have it."""

import math
import re
from collections.abc import Mapping, Sequence

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, Symbol, const, find, substitute
from workbench.frontend.nvfuser.dump.printed import Dump
from workbench.frontend.nvfuser.log.segmenter import Segment
from workbench.ir.op import OpKind
from workbench.ir.state import State
from workbench.ir_text import spellings

_PARAMETERS = re.compile(r"__global__ [^{;]*")
_SCALAR_PARAMETER = re.compile(r" ([bdfi]\d+)[,)]")
_SPECIAL = {
    "NEG_INFINITY": -math.inf,
    "POS_INFINITY": math.inf,
    "NAN": math.nan,
    "true": True,
    "false": False,
}
_CHOSEN = re.compile(r"(T\d+)\[[^\]]{0,200}\]=(?!=)")
_VECTOR_FILL = re.compile(r":(?:arraySet<[^>]{1,60}>\(&)?(T\d+)(?:\[[^\]]{0,200}\],|\.set\()(.{1,100})\)$")
_FILL = re.compile(
    r"(?:\(\w+\)|\w*\(){0,4}"  # its casts
    rf"(?:(-?\d{{1,19}}(?:\.\d*)?(?:e[-+]?\d+)?)(?:f|LL)?|({'|'.join(_SPECIAL)})|([bdfi]\d+))\){{0,4}}"
)


def pad_fills(cuda: str) -> dict[str, Expr]:
    """What a kernel's CUDA gives each tensor where a condition fails. Only this shows the value of a pad.

    >>> pad_fills("T2[0] = (i1 >= 3) ? T1[i1] : (float) 2.5e+00f;")["T2"].value
    2.5
    """
    fills: dict[str, Expr] = {}
    for statement in cuda.split(";"):
        text = "".join(statement.split())
        chosen = _CHOSEN.search(text.partition("?")[0]) if "?" in text else None
        otherwise = text.rpartition(":")[2]
        if vector := _VECTOR_FILL.search(text):
            chosen, otherwise = vector, vector[2]
        if chosen and (value := _FILL.fullmatch(otherwise)):
            number, special, scalar = value.groups()
            if scalar:
                fills[chosen[1]] = Symbol(scalar, spellings.SCALAR_TYPES.get(scalar[0], DType.INT64))
            elif special:
                fills[chosen[1]] = const(_SPECIAL[special])
            else:
                fills[chosen[1]] = const(int(number) if number.lstrip("-").isdecimal() else float(number))
    return fills


def fills_in_cuda(segments: Sequence[Segment]) -> dict[str, Expr]:
    """The value of each pad, by its name in the whole fusion."""
    found: dict[str, Expr] = {}
    for segment in segments:
        if not (kernel := segment.kernel) or not segment.cuda:
            continue
        pads = [name for name, statement in kernel.statements.items() if statement.call.name == "pad"]
        cuda = "\n".join(segment.cuda.lines) if pads else ""
        parameters = _SCALAR_PARAMETER.findall("".join(_PARAMETERS.findall(cuda)[-1:]))
        fills = _with_printed_scalars(pad_fills(cuda), parameters, kernel.dump)
        # The pad of an output is its cache, whose number means another tensor in the next kernel.
        chains = ((name, kernel.copied_from(own)) for name, own in kernel.stand_ins(segment.stored).items())
        cached = {chain[1]: name for name, chain in chains if chain[1:] and name == chain[0]}
        found |= {cached.get(pad, pad): fills[pad] for pad in pads if pad in fills}
        found |= {x: fills[x] for x in pads if x in fills and segment.listing and x in segment.members}
    return found


def fills_in_script(script: State, dump: Dump) -> dict[str, Expr]:
    """A script makes its pads in the order of their numbers in the log. Those of a cat are zeros in both."""
    in_cats = {x.name for s in dump.statements if s.call.name == "cat" for x in s.operands}
    printed = (s.outputs[0] for s in dump.statements if s.call.name == "pad")
    names = [view.name for view in sorted(printed, key=lambda view: view.number) if view.name not in in_cats]
    values = [
        op.attributes.get("value")
        for tensor in sorted(script.live, key=lambda tensor: tensor.id)
        if (op := tensor.op) and op.kind is OpKind.PAD
        if not any((user := script[id_].op) and user.kind is OpKind.CAT for id_ in tensor.consumers)
    ]
    values = values[:1] * len(names) if len(set(values)) == 1 else values
    pairs = zip(names, values, strict=True) if len(names) == len(values) else ()
    scalars = [item.name for item in script.inputs if isinstance(item, Symbol)]
    return _with_printed_scalars({name: x for name, x in pairs if isinstance(x, Expr)}, scalars, dump)


def _with_printed_scalars(fills: Mapping[str, Expr], scalars: Sequence[str], dump: Dump) -> dict[str, Expr]:
    """The CUDA and the script number the scalar inputs in their own ways, so those go by their places.

    A value that needs any other scalar is left out.
    """
    printed = [item for item in dump.inputs or () if isinstance(item, Symbol)]
    meant = dict(zip(scalars, printed, strict=True)) if len(scalars) == len(printed) else {}
    return {
        name: substitute(value, {used: meant[used.name] for used in find(Symbol, value)})
        for name, value in fills.items()
        if all(used.name in meant for used in find(Symbol, value))
    }
