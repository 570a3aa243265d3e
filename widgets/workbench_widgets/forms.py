"""A form for each scheduling step. Sending one calls the method of that name, as a notebook would."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench import Fusion, Tensor
from workbench.analysis.promotion.loop_promotion import POLICIES as PROMOTIONS
from workbench.ir.domain import ParallelType
from workbench.ir.op import OutOfBoundsMode
from workbench.ir.step import Step
from workbench.ir.tensor import Memory
from workbench.ir.transforms import Tail
from workbench.schedule.policies.inline import POLICIES
from workbench.schedule.primitives.loops import MergeAxes, Reorder
from workbench_widgets import fields
from workbench_widgets.fields import Field, Selection


@dataclass(frozen=True, slots=True)
class Form:
    """A method of `Tensor` acts on the selected tensor. One of `Fusion` may take it as an argument."""

    method: Callable[..., Any]
    fields: tuple[Field, ...] = ()
    arrange: Callable[..., dict[str, Any]] = dict  # from the fields' values to the method's arguments
    help: str = ""  # by default, from the method's docstring
    alias: str = ""  # for a second form of one method

    @property
    def name(self) -> str:
        return self.alias or self.method.__name__

    def offer(self, at: Selection) -> dict[str, Any]:
        return {
            "name": self.name,
            "help": self.help or (inspect.getdoc(self.method) or "").split("\n\n")[0],
            "fields": [
                {"name": field.name, "rare": field.is_rare, **field.offer(at)} for field in self.fields
            ],
        }

    def filled(self, at: Selection, step: Step) -> dict[str, Any]:
        """The entries that would take this step again. Fields are named after those of their steps."""
        held = {field.name: getattr(step, field.name, None) for field in self.fields}
        if isinstance(step, MergeAxes) and step.inner is None:
            held["inner"] = step.outer + 1
        if isinstance(step, Reorder) and not self.alias:
            [(held["move"], held["to"])] = step.moves
        return {field.name: field.written(at, held[field.name]) for field in self.fields}

    def send(self, fusion: Fusion, selected: int | None, values: Mapping[str, Any]) -> None:
        tensor = None if selected is None else Tensor(fusion, fusion._state[selected].id)
        arguments = self.arrange(**{field.name: field.read(values[field.name]) for field in self.fields})
        starred = []
        for name, parameter in inspect.signature(self.method).parameters.items():
            if name in ("reference", "tensor"):
                arguments[name] = tensor
            elif parameter.kind is parameter.VAR_POSITIONAL:
                starred = arguments.pop(name)
        owner = tensor if getattr(Tensor, self.method.__name__, None) is self.method else fusion
        self.method(owner, *starred, **arguments)


def _allocation_order(at: Selection) -> str:
    return ", ".join(str(at.tensor.logical.index(axis)) for axis in at.tensor.allocation or at.tensor.logical)


def _visible_order(at: Selection) -> str:
    return ", ".join(map(str, range(len(at.tensor.visible))))


def _input_order(at: Selection) -> str:
    return ", ".join(map(str, range(len(at.state.inputs))))


_POSITION, _ALL_LOOPS = fields.position(), fields.position(whole=True)
_BEST_EFFORT = fields.flag("best_effort")
_POLICY = fields.choice("policy", POLICIES)
_SELECTED = fields.tensors("selected", optional=True)
_IN_CONSUMER = (fields.consumer(), fields.position_in("consumer"))
_BINDINGS = [f"{kind}.{letter}" for kind in ("blockIdx", "threadIdx") for letter in "xyz"]

GROUPS = {
    "Loops": (
        Form(
            Tensor.split,
            (
                fields.axis(),
                fields.text("factor", lambda _: "4", fields.read_size),
                fields.flag("inner", True),
                fields.choice("tail", Tail, is_rare=True),
            ),
        ),
        Form(Tensor.merge, (fields.axis("outer", pair=True), fields.axis("inner", after=1, pair=True))),
        Form(
            Tensor.reorder,
            (fields.axis("move"), fields.place("to")),
            lambda move, to: {"old_to_new": {move: to}},
            "Move one loop. The others keep their order.",
        ),
        Form(
            Tensor.tile,
            (
                fields.neighbours(),
                fields.text("factors", lambda at: ", ".join("4" for _ in at.pair()), fields.read_factors),
            ),
        ),
        Form(Tensor.fuse, (fields.neighbours(),), help="Make one loop of these, in the order that you pick."),
        Form(Tensor.parallelize, (fields.axis(), fields.choice("parallel", ParallelType, value="TIDx"))),
        Form(Tensor.bind, (fields.axis(), fields.choice("index", _BINDINGS, value="threadIdx.x"))),
        Form(Tensor.rfactor, (fields.axes(),)),
    ),
    "Stages": (
        Form(Tensor.compute_inline),
        Form(Tensor.compute_at, _IN_CONSUMER),
        Form(Tensor.compute_root),
        Form(Tensor.store_at, _IN_CONSUMER),
        Form(Tensor.store_root),
        Form(Tensor.cache_read, (fields.choice("memory", Memory, value="shared"), fields.readers())),
        Form(Tensor.cache_write, (fields.choice("memory", Memory), fields.flag("keep_loops"))),
        Form(Tensor.reverse_compute_inline, (fields.producer(),)),
        Form(Tensor.reverse_compute_at, (fields.producer(), fields.position_in("producer"))),
        Form(
            Tensor.rfactor,
            (
                fields.axes("keep"),
                fields.text("factor_axis", lambda _: "0", fields.read_integer, is_rare=True),
                fields.flag("keep_loops", True, is_rare=True),
            ),
            help="As in TVM and Halide: the loops in `keep` become axes of a new stage of partial results.",
            alias="rfactor(keep)",
        ),
    ),
    "Spread": (
        Form(Tensor.propagate, (_ALL_LOOPS, _SELECTED)),
        Form(Fusion.parallelize_like, (_ALL_LOOPS, _SELECTED, fields.several("types", ParallelType))),
        Form(Fusion.schedule_loop_domains_like, (fields.tensors("tensors", optional=False), _ALL_LOOPS)),
    ),
    "Inline": (
        Form(Fusion.inline_most, (_POLICY, _SELECTED)),
        Form(Tensor.inline_at, (_POSITION, _POLICY, _BEST_EFFORT)),
        Form(Fusion.inline_all_at, (_POSITION, _POLICY, _BEST_EFFORT)),
        Form(
            Fusion.inline_selected_at,
            (fields.tensors("selected", optional=False), _POSITION, _POLICY, _BEST_EFFORT),
        ),
        Form(Tensor.uninline, (fields.outer_position(),)),
        Form(Fusion.uninline_all),
        Form(Tensor.compute_with, (_POSITION, _BEST_EFFORT)),
        Form(
            Tensor.replay_and_inline,
            (*_IN_CONSUMER, fields.choice("mode", ("standard", "best_effort", "most_inlined")), _POLICY),
        ),
    ),
    "Memory": (
        Form(Tensor.cache_before),
        Form(Tensor.cache_after, (fields.readers(),)),
        Form(Tensor.cache_fork),
        Form(Tensor.set_memory, (fields.choice("memory", Memory, value="shared"),)),
        Form(Fusion.segment, (fields.cuts(),)),
        Form(
            Tensor.out_of_bounds,
            (
                fields.choice("policy", OutOfBoundsMode, value="clamp"),
                fields.producer("of", blank="every tensor"),
                fields.text("value", lambda _: "0", fields.read_number),
                fields.text("load", lambda _: "", fields.read_optional, is_rare=True),
            ),
            help="What its loads do where a computed index is out of bounds. `fill` gives `value`.",
        ),
    ),
    "Layout": (
        Form(Tensor.set_allocation_order, (fields.text("order", _allocation_order, fields.read_integers),)),
        Form(
            Fusion.infer_allocation_order,
            (fields.choice("rule", ("nvfuser", "per_op")),),
            help="Lay each output out like the input that it follows. `per_op` is the old, faulty rule.",
        ),
        Form(Fusion.require_order, (fields.text("order", _visible_order, fields.read_integers),)),
    ),
    "Other": (
        Form(Fusion.clear_schedule),
        Form(Fusion.bypass_squeezes),
        Form(Fusion.remove_broadcasts),
        Form(Fusion.restore_broadcasts),
        Form(
            Fusion.set_sizes,
            (fields.text("sizes", fields.spell_sizes, fields.read_sizes),),
            lambda sizes: sizes,
        ),
        Form(Fusion.set_promotion, (fields.choice("policy", PROMOTIONS, value="minimal"),)),
        Form(Fusion.order_inputs, (fields.text("order", _input_order, fields.read_integers),)),
        Form(Tensor.rename, (fields.text("name", lambda at: at.tensor.name),)),
    ),
}
FORMS = {form.name: form for group in GROUPS.values() for form in group}
FORMS["reorder several"] = Form(
    Tensor.reorder,
    (fields.text("moves", lambda _: "0=0", fields.read_moves),),
    lambda moves: {"old_to_new": moves},
    "Write each move as `old=new`.",
    alias="reorder several",
)


def form_for(step: Step) -> Form | None:
    if isinstance(step, Reorder) and len(step.moves) != 1:
        return FORMS["reorder several"]
    if step.kind == "inline_all_at" and getattr(step, "selected", None) is not None:
        return FORMS["inline_selected_at"]
    return FORMS.get({"sizes": "set_sizes", "factor_stage": "rfactor(keep)"}.get(step.kind, step.kind))


def schedule_pane(at: Selection) -> dict[str, Any]:
    """The steps of the other tradition, and the rare ones, are folded away."""
    has_stages = any(tensor.is_stage for tensor in at.state)
    folded = {"Layout", "Other", *(("Spread", "Inline") if has_stages else ("Stages",))}
    groups = [
        {"title": title, "folded": title in folded, "forms": [form.offer(at) for form in forms]}
        for title, forms in GROUPS.items()
    ]
    return {"tensor": at.tensor.id, "groups": groups}
