"""ATen's views, and its ops that pick or place elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, zip_longest
from typing import Any

from workbench.api import ops
from workbench.api import pointwise as wb
from workbench.api.tensor import Tensor
from workbench.diagnostics import Kind, refusal
from workbench.pytorch.call import Call, Results, as_type, is_number, stage


def _reshape(call: Call, x: Tensor, *_: Any) -> Tensor:
    if call.dtype != x.dtype:
        message = "A fusion cannot reinterpret the bits of a tensor. To convert its values, use .to(dtype)."
        raise refusal(Kind.OUT_OF_SCOPE, message)
    return x if list(map(str, x.shape)) == list(map(str, call.shape)) else ops.reshape(x, call.shape)


def _unsqueeze(call: Call, x: Tensor, dim: int) -> Tensor:
    rank = len(x.shape) + 1
    return ops.broadcast(x, [axis == dim % rank for axis in range(rank)])


def _expand(call: Call, x: Tensor, *_: Any, implicit: bool = False) -> Tensor:
    added = len(call.shape) - len(x.shape)
    pairs = zip([1] * added + list(x.shape), call.shape, strict=True)
    sizes = [new if is_number(old, 1) and not is_number(new, 1) else -1 for old, new in pairs]
    return ops.expand(x, sizes) if added or any(not is_number(size, -1) for size in sizes) else x


def _broadcast_in_dim(call: Call, x: Tensor, shape: Sequence[Any], kept: Sequence[int]) -> Tensor:
    is_new = [axis not in kept for axis in range(len(shape))]
    return _expand(call, ops.broadcast(x, is_new) if any(is_new) else x)


def _unfold(call: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    axis = dim % len(x.shape)
    return stage(
        call.shape, lambda *i: x[(*i[:axis], i[axis] * step + i[-1], *i[axis + 1 : -1])], call.fusion
    )


def _diagonal(call: Call, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    rank = len(x.shape)
    starts = {dim1 % rank: max(-offset, 0), dim2 % rank: max(offset, 0)}

    def element(*i: Any) -> Any:
        others = iter(i)
        return x[tuple(i[-1] + starts[axis] if axis in starts else next(others) for axis in range(rank))]

    return stage(call.shape, element, call.fusion)


def _diagonal_scatter(
    call: Call, x: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`x`, with `part` in place of one of its diagonals."""
    rows, columns, part = dim1 % len(x.shape), dim2 % len(x.shape), as_type(part, call.dtype)

    def element(*i: Any) -> Any:
        others = (index for axis, index in enumerate(i) if axis not in (rows, columns))
        inside = part.load((*others, i[rows if offset >= 0 else columns]), "fill")
        return wb.where(wb.eq(ops.cast(i[columns] - i[rows], "int64"), offset), inside, x[i])

    return stage(call.shape, element, call.fusion)


def _permute(call: Call, x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == list(range(len(order))) else ops.permute(x, order)


def _start(start: Any, size: Any) -> Any:
    """Where a slice starts, counted from the front."""
    if start is None or is_number(start, 0):
        return 0
    if isinstance(start, int) and isinstance(size, int):
        return slice(start, None).indices(size)[0]
    return wb.maximum(wb.minimum(start + size * _is_negative(start), size), 0)


def _is_negative(index: Any) -> Any:
    """1 or 0, in a form that a size may have."""
    return int(index < 0) if isinstance(index, int) else wb.minimum(wb.maximum(-index, 0), 1)


def _part(call: Call, x: Tensor, axis: int, start: Any, shape: Sequence[Any], step: Any = 1) -> Tensor:
    """The part of `x` that has this shape, and begins at `start` along one axis."""
    axis, rank = axis % len(shape), len(shape)
    if str(shape[axis]) == str(x.shape[axis]):
        return x
    if is_number(shape[axis], 1):
        return ops.broadcast(ops.select(x, axis, start), [k == axis for k in range(rank)])
    if not is_number(step, 1):
        return stage(shape, lambda *i: x[(*i[:axis], start + i[axis] * step, *i[axis + 1 :])], call.fusion)
    stop = shape[axis] if is_number(start, 0) else start + shape[axis]
    return ops.slice(
        x,
        [start if k == axis else 0 for k in range(rank)],
        [stop if k == axis else None for k in range(rank)],
    )


def _slice(call: Call, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Tensor:
    return _part(call, x, dim, _start(start, x.shape[dim]), call.shape, step)


def _split(call: Call, x: Tensor, sizes: Sequence[Any], dim: int = 0) -> Results:
    starts = [0, *accumulate(sizes[:-1])]
    return [partial(_part, call, x, dim, start, call.shape_of(k)) for k, start in enumerate(starts)]


def _select(call: Call, x: Tensor, dim: int, index: Any) -> Tensor:
    return ops.select(x, dim, index + x.shape[dim] * _is_negative(index))


def _slice_scatter(
    call: Call, x: Any, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Any:
    """`x`, which may be a number, with `part` in place of one of its slices."""
    axis, shape, part = dim % len(call.shape), call.shape, as_type(part, call.dtype)
    start, length = _start(start, shape[axis]), part.shape[axis]
    if is_number(step, 1) and not isinstance(x, Tensor):
        return ops.pad(part, [*[0, 0] * (len(shape) - 1 - axis), start, shape[axis] - start - length], x)

    def element(*i: Any) -> Any:
        offset = ops.cast(i[axis] - start, "int64")
        is_inside = (offset >= 0) & (offset // step < length) & wb.eq(offset % step, 0)
        inside = part.load((*i[:axis], offset // step, *i[axis + 1 :]), "clamp")
        return wb.where(is_inside, inside, x[i] if isinstance(x, Tensor) else x)

    return stage(shape, element, call.fusion)


def _cat(call: Call, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """PyTorch skips an empty vector, whatever the rank of the others."""
    parts = [x for x in tensors if len(x.shape) == len(call.shape) and not is_number(x.shape[dim], 0)]
    return ops.cat([as_type(x, call.dtype) for x in parts or tensors[:1]], dim)


def _pad(call: Call, x: Tensor, widths: Sequence[Any], value: Any = 0) -> Tensor:
    return ops.pad(x, widths, value)


def _flip(call: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = [dim % max(len(x.shape), 1) for dim in dims]
    return stage(
        x.shape,
        lambda *i: x[tuple(n - 1 - i[k] if k in axes else i[k] for k, n in enumerate(x.shape))],
        call.fusion,
    )


def broadcast_element(x: Tensor, indices: Sequence[Any]) -> Any:
    """An element of `x`, which is broadcast to as many axes as there are indices."""
    missing = len(x.shape) - len(indices)  # leading axes of size 1, which an assignment may drop
    own = [*[0] * missing, *indices[max(-missing, 0) :]]
    return x[tuple(0 if is_number(size, 1) else index for size, index in zip(x.shape, own, strict=True))]


class AdvancedIndex:
    """NumPy's `x[indices]`. The axes of the indices come first, unless the indexed axes are adjacent."""

    def __init__(self, x: Tensor, indices: Sequence[Tensor | None]) -> None:
        self._sizes = x.shape
        self.tensors = {axis: index for axis, index in enumerate(indices) if index is not None}
        if any(index.dtype in ("bool", "uint8") for index in self.tensors.values()):
            message = (
                "Indexing with a mask gives a result whose size depends on the data. Use torch.where instead."
            )
            raise refusal(Kind.OUT_OF_SCOPE, message)
        shapes = zip_longest(*(index.shape[::-1] for index in self.tensors.values()), fillvalue=1)
        self.shape = [next((n for n in sizes if not is_number(n, 1)), 1) for sizes in shapes][::-1]
        self._first = min(self.tensors) if max(self.tensors) - min(self.tensors) < len(self.tensors) else 0

    def place(self, in_indices: Sequence[Any], in_other_axes: Sequence[Any]) -> list[Any]:
        """A place in `x[indices]`, from its two parts."""
        return [*in_other_axes[: self._first], *in_indices, *in_other_axes[self._first :]]

    def element(self, place: Sequence[Any]) -> tuple[Any, ...]:
        """The indices of the element of `x` that is at this place in `x[indices]`."""
        first, last = self._first, self._first + len(self.shape)
        picked = {axis: broadcast_element(index, place[first:last]) for axis, index in self.tensors.items()}
        wrapped = {axis: wb.where(at < 0, at + self._sizes[axis], at) for axis, at in picked.items()}
        others = iter((*place[:first], *place[last:]))
        return tuple(wrapped[axis] if axis in wrapped else next(others) for axis in range(len(self._sizes)))


def _index(call: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    index = AdvancedIndex(x, indices)
    return stage(call.shape, lambda *place: x[index.element(place)], call.fusion)


def _as_strided(call: Call, x: Tensor, sizes: Any, strides: Sequence[Any], offset: Any = None) -> Tensor:
    """Decompositions use it to restate the strides of axes of size 1, which changes no element."""
    example = call.node.args[0].meta["val"]
    axes = zip(x.shape, map(call.sizes.of, example.stride()), strides, strict=False)
    is_same = list(map(str, x.shape)) == list(map(str, call.shape)) and offset is None
    if not is_same or any(str(old) != str(new) for size, old, new in axes if not is_number(size, 1)):
        message = "Its result depends on the input's strides. Use view, permute or unfold instead."
        raise refusal(Kind.OUT_OF_SCOPE, message)
    return x


def _index_select(call: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    return ops.index_select(x, dim, index if index.shape else ops.broadcast(index, [True]))


def _embedding(call: Call, table: Tensor, rows: Tensor, *_: Any) -> Tensor:
    return stage(call.shape, lambda *i: table[rows[i[:-1]], i[-1]], call.fusion)


TABLE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("view", "_unsafe_view", "reshape", "squeeze"), _reshape),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "unsqueeze": _unsqueeze,
    "expand": _expand,
    "copy": lambda call, x, source, *_: _expand(call, source),
    "prims.broadcast_in_dim": _broadcast_in_dim,
    "as_strided": _as_strided,
    "unfold": _unfold,
    "diagonal": _diagonal,
    "diagonal_scatter": _diagonal_scatter,
    "permute": _permute,
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "slice_scatter": _slice_scatter,
    "slice_backward": lambda call, gradient, shape, *bounds: _slice_scatter(call, 0, gradient, *bounds),
    "cat": _cat,
    "constant_pad_nd": _pad,
    "flip": _flip,
    "index_select": _index_select,
    "gather": lambda call, x, dim, index, sparse_grad=False: ops.gather(x, dim, index),
    "embedding": _embedding,
}
