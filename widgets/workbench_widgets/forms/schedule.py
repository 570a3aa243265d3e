"""The forms of the scheduling steps, filled in for the selected tensor and axis.

A new step has a form as soon as it has a method. It is listed under "Other" until `_GROUPS` names it.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from workbench import Error, Fusion, Tensor
from workbench.diagnostics import Kind
from workbench.inspector import StateView, TensorView, format_value, scheduling_methods
from workbench_widgets.forms import build
from workbench_widgets.forms.fields import Field, Form

_GROUPS = {
    "Loops": "split merge reorder tile fuse parallelize bind rfactor",
    "Stages": "compute_inline compute_at compute_root store_at store_root cache_read cache_write "
    "reverse_compute_inline reverse_compute_at fuse_loops rfactor(keep)",
    "Propagate": "propagate parallelize_like schedule_loop_domains_like",
    "Inline": "inline_most inline_at inline_all_at inline_selected_at uninline uninline_all compute_with "
    "replay_and_inline",
    "Memory": "cache_before cache_after cache_fork set_memory segment out_of_bounds "
    "alias_output segment_inplace_update",
    "Layout": "set_allocation_order set_allocation_domain build_allocation_from_loops swizzle "
    "infer_allocation_order require_order commit_leaf_to_logical",
    "Domains by hand": "split_id merge_ids resize_id swizzle_ids clone_id map_ids parallelize_id "
    "set_loop_domain schedule_loop_domains_by propagate_resize_to_inputs cancel_reshapes",
    "Asynchronous copies": "set_op_type circular_buffer single_buffer",
    "Groups and devices": "group_reductions ungroup_reductions set_device_mesh",
}
_ANY_AXIS = ("source", "outer_id", "inner_id", "x_id", "y_id")  # fields that name an axis, loop or not
_ALL_LOOPS = -1
_SLICE_SECONDS = 0.015


@dataclass(frozen=True, slots=True)
class Selection:
    state: StateView
    tensor: TensorView
    axis: int | None = None

    @property
    def loop(self) -> int | None:
        """The place of the selected axis, if it is a loop."""
        return next((place for place, loop in enumerate(self.tensor.loops) if loop.id == self.axis), None)


# These methods take one of several sets of arguments, and each set has a form of its own.


def _move_one(self: Tensor, move: int, to: int) -> None:
    """Move one loop. The others keep their order."""
    self.reorder({move: to})


def _move_several(self: Tensor, moves: Mapping[int, int]) -> None:
    """Write each move as `old=new`."""
    self.reorder(moves)


def _rfactor(self: Tensor, axes: Sequence[int]) -> None:
    """Reduce the loops in `axes` in a new tensor, and the rest in this one."""
    self.rfactor(axes)


def _rfactor_keep(self: Tensor, keep: Sequence[int], factor_axis: int = 0, keep_loops: bool = True) -> None:
    """As in TVM and Halide: the loops in `keep` become axes of a new stage of partial results."""
    self.rfactor(keep=keep, factor_axis=factor_axis, keep_loops=keep_loops)


_VARIANTS: dict[str, Callable[..., None]] = {
    "reorder": _move_one,
    "reorder several": _move_several,
    "rfactor": _rfactor,
    "rfactor(keep)": _rfactor_keep,
}


def _form(name: str) -> Form:
    """The selection supplies `tensor` and `reference`. A number that counts loops is chosen from a menu."""
    function = _VARIANTS.get(name) or getattr(Tensor, name, None) or getattr(Fusion, name)
    hidden = ["tensor", "reference", "promotion", "uninlinable", *([] if name == "rename" else ["name"])]
    form = Form.of(name, function, hidden)
    kinds = dict.fromkeys(("axis", "outer", "inner", "move", "to"), "one") | {"axes": "many", "keep": "many"}
    kinds |= dict.fromkeys(("x", "y", "like", *_ANY_AXIS), "one") | {"ids": "words"}
    kinds["position"] = "position" if _host(form) else "one"
    fields = (x if x.kind == "flag" else replace(x, kind=kinds.get(x.name, x.kind)) for x in form.fields)
    return replace(form, fields=tuple(fields))


def _host(form: Form) -> str | None:
    """The field that names the tensor among whose loops `position` counts, if not the selected one's."""
    return next((field.name for field in form.fields if field.name in ("consumer", "producer")), None)


GROUPS = {title: names.split() for title, names in _GROUPS.items()}
GROUPS["Other"] = sorted(set(scheduling_methods()).difference(build.FORMS, *GROUPS.values()))
FORMS = {name: _form(name) for group in (*GROUPS.values(), _VARIANTS) for name in group}


def pane(at: Selection) -> dict[str, Any]:
    """Every form, in groups. The steps of the other tradition, and the rare ones, are folded away."""
    folded = {
        "Layout",
        "Domains by hand",
        "Asynchronous copies",
        "Groups and devices",
        "Other",
        *(("Propagate", "Inline") if at.state.has_stages() else ("Stages",)),
    }
    groups = [
        {"title": title, "folded": title in folded, "forms": [offer(FORMS[name], at) for name in names]}
        for title, names in GROUPS.items()
    ]
    return {"tensor": at.tensor.id, "groups": groups}


def offer(form: Form, at: Selection) -> dict[str, Any]:
    """A form as the browser draws it."""
    controls = [x.control() | _loop_menu(form, x, at) | _suggestion(form, x, at) for x in form.fields]
    return {"name": form.name, "help": form.paragraphs[0], "fields": controls}


def _loop_menu(form: Form, field: Field, at: Selection) -> dict[str, Any]:
    """The options of a field that counts loops, starting at the selected one."""
    loops, count, here = at.tensor.loops, len(at.tensor.loops), at.loop or 0
    options = [(n, f"{n}: {loop.runs_as or loop.name}{{{loop.extent}}}") for n, loop in enumerate(loops)]
    first = max(min(here, count - 2), 0)  # of the selected loop and the next, or of the last two
    pair = list(range(count))[first : first + 2]
    value: int | list[int]
    match field.name, field.kind:
        case _, "position":
            return {"host": _host(form), "loops": at.state.loop_names, "value": "1"}
        case "position", _:
            options = [(0, "0: outside all"), *((n, f"{n}: inside {x.name}") for n, x in enumerate(loops, 1))]
            value = here if field.default == 0 else count if at.loop is None else here + 1
            if field.default == _ALL_LOOPS:  # which, unlike their number, still holds after an earlier edit
                options, value = [(_ALL_LOOPS, "all loops"), *options], _ALL_LOOPS
        case "axis", "one" if form.name == "split" and at.loop is None:  # a parallel loop cannot be split
            value = next((n for n, loop in enumerate(loops) if not loop.runs_as), 0)
        case "axis" | "move", "one":
            value = here
        case "outer" | "inner" | "x" | "y", "one":
            value = first if field.name in ("outer", "x") else max(pair, default=0)
        case "to", _:
            options, value = [(n, f"place {n}") for n in range(count)], (here + 1) % max(count, 1)
        case "axes" | "keep", _ if form.name.startswith("rfactor"):
            reductions = [n for n, loop in enumerate(loops) if loop.is_reduction]
            value = reductions[:1] if reductions and at.loop is None else [here]
        case "axes", _:
            value = pair
        case _:
            return {}
    return {"options": options, "value": value}


def _suggestion(form: Form, field: Field, at: Selection) -> dict[str, Any]:
    """What any other field starts at, if not at its default, and the tensors that it may name."""
    tensor = at.tensor
    match form.name, field.name:
        case _, "consumer":
            return {"value": tensor.computed_at or (*tensor.consumers, tensor.name)[0]}
        case _, "producer" | "of":
            blank = [("", "every tensor")] if field.name == "of" else []
            options = [*blank, *((name, name) for name in tensor.producers)] or [("", "none")]
            return {"kind": "one", "options": options, "value": options[0][0]}
        case _, name if name in _ANY_AXIS:
            axes = [*tensor.axes.values()]
            chosen = tensor.axes.get(-1 if at.axis is None else at.axis)
            first = [*([chosen] if chosen else []), *(loop for loop in tensor.loops if loop != chosen)]
            start = first[name in ("inner_id", "y_id") :] or axes
            options = [(axis.name, f"{axis.name}{{{axis.extent}}}") for axis in axes] or [("", "none")]
            return {"options": options, "value": start[0].name if start else ""}
        case "clone_id" | "map_ids", "like":
            near = (*tensor.consumers, *tensor.producers)
            others = [at.state[id_] for id_, name in at.state.names().items() if name in near]
            axes_near = ((x, other.name) for other in others for x in other.axes.values())
            options = [(x.name, f"{x.name}{{{x.extent}}} of {name}") for x, name in axes_near] or [
                ("", "none")
            ]
            return {"options": options, "value": options[0][0]}
        case "set_loop_domain" | "set_allocation_domain" | "schedule_loop_domains_by", "ids":
            named = [loop.name for loop in tensor.loops]
            return {"value": ", ".join(named[-1:] if form.name == "schedule_loop_domains_by" else named)}
        case _, "readers":
            return {"options": [(name, name) for name in tensor.consumers]}
    suggested = {
        "split.factor": "4",
        "split_id.factor": "4",
        "resize_id.left": "0",
        "resize_id.right": "1",
        "parallelize.parallel": "TIDx",
        "parallelize_id.parallel": "TIDx",
        "bind.index": "threadIdx.x",
        "cache_read.memory": "shared",
        "set_memory.memory": "shared",
        "set_op_type.op_type": "CpAsync",
        "circular_buffer.stages": "2",
        "out_of_bounds.policy": "clamp",
        "set_promotion.policy": "minimal",
        "tile.factors": format_value([4] * min(len(tensor.loops), 2)),
        "segment.tensors": [tensor.name],
        "group_reductions.tensors": [tensor.name],
        "set_device_mesh.devices": "0, 1",
        "rename.name": tensor.name,
        "set_allocation_order.order": format_value(tensor.memory_order),
        "require_order.order": format_value(list(range(tensor.rank))),
        "order_inputs.order": format_value(list(range(at.state.input_count))),
        "set_sizes.sizes": format_value(at.state.sizes),
    }
    return {"value": suggested[key]} if (key := f"{form.name}.{field.name}") in suggested else {}


def send(
    fusion: Fusion, form: Form, tensor: int, entries: Mapping[str, Any], old: Mapping[str, Any] | None = None
) -> None:
    """Make a form's call on a tensor. `old` has the arguments of the step that is being edited, if one is."""
    selected = fusion[StateView(fusion)[tensor].name]
    owner = fusion if getattr(Fusion, form.name, None) is form.function else selected
    given = {"self": owner, "tensor": selected, "reference": selected}
    form.call(form.read(fusion, entries, old or {}) | given)


def refusals(at: Selection, names: list[str]) -> dict[str, str]:
    """For the first few of these forms, why each would be refused as it is filled in, or else "".

    The browser asks again for the rest, so a click never waits for them all.
    """
    found, deadline = {}, time.monotonic() + _SLICE_SECONDS
    for form in map(FORMS.__getitem__, names):
        entries = {field["name"]: field["value"] for field in offer(form, at)["fields"]}
        if (
            form.name == "uninline" and not at.state.has_stages()
        ):  # only an attached stage can stand in its way
            found[form.name] = ""  # trying it would hold up the next click on a large fusion
            continue
        try:
            preview = at.state.preview(partial(send, form=form, tensor=at.tensor.id, entries=entries))
        except Error as error:
            is_unfinished = error.diagnostic.kind == Kind.BAD_ARGUMENT  # it waits for the user's entry
            found[form.name] = "" if is_unfinished else error.diagnostic.message
        else:
            # A form that is filled in with what is there already is still the way to change that.
            is_idle = preview.is_empty or (not form.fields and preview.changes_nothing)
            found[form.name] = "It would change nothing." if is_idle else ""
        if time.monotonic() > deadline:
            break
    return found
