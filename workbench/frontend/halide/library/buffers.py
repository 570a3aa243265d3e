"""ImageParams, Buffers, and the sizes of inputs and outputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.arith.dtypes import DType
from workbench.arith.expr import Expr, find, walk
from workbench.frontend.halide import defining, operands
from workbench.frontend.halide.arithmetic import binary
from workbench.frontend.halide.language import (
    Access,
    Buffered,
    Datum,
    Dimension,
    Element,
    Func,
    Image,
    invalid,
)
from workbench.frontend.halide.library.expressions import as_type, given_name
from workbench.frontend.halide.library.table import entries, function, method, skipped, unknown
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import (
    integer,
    is_symbolic,
    is_undeclared,
    measure,
    plain,
    size,
    unfit,
)
from workbench.frontend.interp.values import Unknown, not_understood

ON_DATA = (
    "It only handles data and does not change the pipeline. "
    "Buffers that the pipeline reads become inputs of the fusion."
)
POINTER = "it points to data"
_EXTENTS = {"width": 0, "height": 1, "channels": 2}


def element(source: Func | Image, arguments: Sequence[Any]) -> Element | Datum:
    """A Buffer at plain numbers is the program's own read or write."""
    found = Element(source, tuple(arguments))
    given = operands.flat(arguments)
    is_halide = any(is_undeclared(x) or (is_symbolic(x) and not operands.is_host_number(x)) for x in given)
    if isinstance(source, Image) and source.is_buffer and not is_halide:
        return Datum("it depends on the data", element=found)
    return found


def known_size(m: Model, value: Any) -> Expr | None:
    """One that is worked out in floats, from a size that is not known, is not known either."""
    if isinstance(value, Unknown) and not is_undeclared(value):
        return None
    found = size(m, value)
    return None if any(part.dtype.is_float for part in walk(found)) else found


def new_buffer(m: Model, dtype: DType | None, sizes: Sequence[Any] | None, name: str = "buffer") -> Image:
    made = m.image(name, dtype, None if sizes is None else len(sizes), is_buffer=True)
    extents = (known_size(m, value) for value in sizes or ())
    made.extents = {at: extent for at, extent in enumerate(extents) if extent is not None}
    return made


def shaped_like(m: Model, how: str, dtype: DType | None, arguments: Sequence[Any]) -> Image:
    """`make_scalar`, `make_interleaved` and `make_with_shape_of`."""
    sizes = [x for x in arguments if not isinstance(x, str)]
    if sizes and isinstance(model := sizes[0], Image):
        made = copy(m, model)
        made.dtype = dtype or model.dtype
        return made
    return new_buffer(m, dtype, sizes[-3:] if how == "make_interleaved" else [])


@function("ImageParam")
def image_param(m: Model, dtype: Any, rank: Any, label: Any = None) -> Image:
    return m.image(given_name((label,)) or "input", as_type(dtype), integer(rank, "the number of dimensions"))


@method(Image, "set")
def bind(m: Model, image: Image, buffer: Any) -> None:
    image.bound_to = buffer if isinstance(buffer, Image) and not m.reader.unknown_condition else None
    if image.bound_to and image.bound_to.rank is None:
        image.bound_to.rank = image.rank


@method(Buffered, *_EXTENTS)
def named_extent(m: Model, owner: Buffered, *, name: str) -> Any:
    if owner.rank is not None and _EXTENTS[name] >= owner.rank and getattr(owner, "is_buffer", False):
        return 1
    return ask(m, Dimension(owner, _EXTENTS[name]), name="extent")


@method((Buffered, Dimension), "dim")
def dimension(m: Model, owner: Buffered | Dimension, index: Any) -> Dimension:
    found = Dimension(owner.owner if isinstance(owner, Dimension) else owner, integer(index, "a dimension"))
    measure(found.owner, found.index, True)
    return found


@method(Dimension, "min", "extent", "max")
def ask(m: Model, of: Dimension, *, name: str) -> Any:
    first, extent = (measure(of.owner, of.index, is_extent) for is_extent in (False, True))
    value = {"min": first, "extent": extent}.get(name) or binary("-", binary("+", first, extent), 1)
    return plain(value)


@method(Dimension, "set_bounds")
def set_bounds(m: Model, of: Dimension, first: Any, extent: Any) -> Dimension:
    """None leaves that one as it is."""
    m.change()
    for stated, value in ((of.owner.mins, first), (of.owner.extents, extent)):
        if value is not None:
            stated[of.index] = size(m, value)
    return of


@method(Dimension, "set_estimate", "set_bounds_estimate")
def set_estimate(m: Model, of: Dimension, first: Any, extent: Any) -> Dimension:
    [of.owner.estimates[of.index]] = operands.ranges(m, [first, extent])
    return of


@method(Buffered, "set_estimates")
def set_estimates(m: Model, owner: Buffered, *ranges: Any) -> Buffered:
    given = operands.ranges(m, ranges)
    if owner.rank not in (None, len(given)):
        raise invalid(f"{owner.name} has {owner.rank} dimensions, but {len(given)} estimates.")
    owner.estimates.update(enumerate(given))
    return owner


@method(Image, "set_min")
def set_mins(m: Model, buffer: Image, *mins: Any) -> None:
    m.change()
    buffer.mins.update(enumerate(size(m, value) for value in operands.flat(mins)))


@method(Image, "copy")
def copy(m: Model, buffer: Image) -> Image:
    made = m.image(buffer.name, buffer.dtype, buffer.rank, is_buffer=True)
    made.is_array = buffer.is_array
    if buffer.rank is not None:
        for at, (first, extent) in enumerate(operands.region_of(m, buffer)):
            made.mins[at], made.extents[at] = first, extent
    return made


@method(Image, "crop", "cropped")
def crop(m: Model, buffer: Image, *arguments: Any, name: str) -> Image:
    """It takes a dimension, a min and an extent, or else a list with a range for each dimension."""
    made = buffer if name == "crop" else copy(m, buffer)
    first, ends = (arguments[0], arguments[1:]) if len(arguments) == 3 else (0, arguments)
    for at, (start, extent) in enumerate(operands.ranges(m, ends), integer(first, "a dimension")):
        set_bounds(m, dimension(m, made, at), start, extent)
    return made


@method(Image, "slice", "sliced", "transpose", "transposed")
def rearrange(m: Model, buffer: Image, index: Any, other: Any = None, *, name: str) -> Image:
    """A formula that has read the Buffer keeps it as it was, so that one cannot change in place."""
    is_in_place, order = not name.endswith("d"), list(range(operands.rank_of(m, buffer)))
    if is_in_place and any(read.source is buffer for x in m.definitions for read in find(Access, x.formula)):
        raise not_understood(
            f"The workbench cannot {name} a Buffer that a Func already reads. "
            "Move this call before that definition."
        )
    m.change()
    at = dimension(m, buffer, index).index
    if name.startswith("slice"):
        del order[at]
    else:
        swapped = dimension(m, buffer, other).index
        order[at], order[swapped] = swapped, at
    made = buffer if is_in_place else copy(m, buffer)
    for stated in (made.mins, made.extents):
        kept = {new: stated[old] for new, old in enumerate(order) if old in stated}
        stated.clear()
        stated.update(kept)
    made.rank = len(order)
    return made


@method(Image, "translate", "translated")
def translate(m: Model, buffer: Image, index: Any, shift: Any, *, name: str) -> Image:
    made = buffer if name == "translate" else copy(m, buffer)
    moved = dimension(m, made, index)
    set_bounds(m, moved, binary("+", ask(m, moved, name="min"), size(m, shift)), None)
    return made


@function(*defining.BOUNDARIES)
def boundary(m: Model, source: Any, *arguments: Any, name: str) -> Func:
    source = as_source(m, source)
    has_value = name == "constant_exterior"
    if has_value and not arguments:
        raise invalid("constant_exterior needs the value to use outside the bounds.")
    outside = operands.values(m, arguments[0]) if has_value else []
    if ends := list(operands.flat(_unbounded_marked(arguments[has_value:]))):
        pairs = [ends[at : at + 2] for at in range(0, len(ends), 2)]
        region = [None if pair[0] is None else operands.ranges(m, pair)[0] for pair in pairs]
    elif isinstance(source, Image):
        region = [*operands.region_of(m, source)]
    else:
        raise invalid(
            f"{source.name} has no bounds of its own. Pass {name} a min and an extent for each dimension."
        )
    return defining.boundary(m, name, source, region, outside)


def _unbounded_marked(given: Any) -> Any:
    """`{}` in a list of ranges is a dimension with no boundary."""
    if not isinstance(given, list | tuple):
        return given
    return [[None, None] if item == [] else _unbounded_marked(item) for item in given]


def as_source(m: Model, value: Any) -> Func | Image:
    if is_undeclared(value):
        value = undeclared_image(m, value.name)
    if isinstance(value, Func) and value.of_image:
        return value.of_image
    if not isinstance(value, Func | Image):
        raise unfit(value, "a Func or a buffer", is_object=True)
    return value


def undeclared_image(m: Model, name: str) -> Any:
    if name not in m.undeclared:
        m.undeclared[name] = image = m.image(name, None, None)
        image.is_named = True
        m.assume(f"The text does not define {name}, so it is assumed to be an input.")
    if isinstance(m.undeclared[name], Expr):
        raise not_understood(f"The text uses {name} both as a number and as an image. Declare it.")
    return m.undeclared[name]


_ON_DEVICES = (
    "copy_to_host copy_to_device device_sync device_malloc device_free device_deallocate set_device_dirty"
)
_ABOUT_DATA = "raw_buffer begin end size_in_bytes number_of_elements all_equal defined contains"
_ANY_LAYOUT = "The workbench accepts input arrays with any strides and alignment, and returns dense arrays."

skipped(Image, "fill for_each_value for_each_element copy_from set_name allocate reset", ON_DATA)
skipped(Image, f"set_host_dirty {_ON_DEVICES}", ON_DATA)
skipped(Image, "store_in trace_loads add_trace_tag", _ANY_LAYOUT)
skipped((Dimension, Buffered), "set_stride set_host_alignment", _ANY_LAYOUT)
entries((Dimension, Image), {"stride": unknown("strides depend on the arrays that are passed at run time")})
entries(
    Buffered,
    {
        "left top": lambda m, owner, *, name: ask(m, Dimension(owner, int(name == "top")), name="min"),
        "right bottom": lambda m, owner, *, name: ask(m, Dimension(owner, int(name != "right")), name="max"),
        "dimensions": operands.rank_of,
        "type output_type": operands.type_of,
        "types output_types": operands.types_of,
    },
)
entries(
    Image,
    {
        "get": lambda m, x: x if x.is_buffer else x.bound_to or Unknown(f"{x.name} is not set"),
        "min extent": lambda m, owner, index, *, name: ask(m, dimension(m, owner, index), name=name),
        "data": unknown(POINTER),
        "parameter": unknown("it is internal to Halide's compiler"),
        f"host_dirty device_dirty has_device_allocation {_ABOUT_DATA}": unknown("it depends on the data"),
    },
)
method(Dimension, "set_min")(lambda m, of, first: set_bounds(m, of, first, None))
method(Dimension, "set_extent")(lambda m, of, extent: set_bounds(m, of, None, extent))
