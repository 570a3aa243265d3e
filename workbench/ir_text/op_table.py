"""How nvFuser spells each op and each scheduling step: in C++, in Python, and in its printed IR.

The three readers, the two exports, `f.ir()` and `ask_nvfuser` all work from these rows. `rows.py` explains
the templates. A reader follows a row by itself if its template is one plain call. A call that needs more
thought has an entry of the same name in that reader's library, which is then used in its place.

>>> ROWS["take_along_axis"].template("cpp")
'takeAlongAxis({x}, {index}, {axis})'
>>> pointwise_names("cpp")["ceilDiv"], unsupported("swizzle1d", "cpp")
('ceil_div', 'swizzles across devices')
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.arith.expr import FLOAT_FUNCTIONS
from workbench.ir_text.rows import Language, Row, Signature, Unsupported
from workbench.schedule.policies import allocation_order, inline, loop_domains, propagate
from workbench.schedule.primitives import define, domains, group_reductions, in_place, load_store, loops, mesh
from workbench.schedule.rewrites import cache, rfactor


def _pointwise(name: str, **differences: Any) -> Row:
    return replace(Row(name, cpp=name, python=name, printed=name), **differences)


def _op(name: str, cpp: str, python: str | None = None, printed: str | None = None, **keywords: str) -> Row:
    return Row(name, cpp, python and f"fd.ops.{python}", printed, keywords)


_SPELLED_ALIKE = """
frac reciprocal relu sigmoid silu isnan isinf isfinite isposinf isneginf signbit truediv remainder pow
gcd nextafter clamp threshold lerp where
"""
POINTWISE = (
    *map(_pointwise, _SPELLED_ALIKE.split()),
    *(_pointwise(x, has_float_form=True) for x in sorted(FLOAT_FUNCTIONS - {"round"})),
    *(_pointwise(x, has_float_form=True) for x in ("rsqrt", "sign", "atan2")),
    _pointwise("round", printed="nearbyint|rint", has_float_form=True),
    _pointwise("abs", printed="abs|fabs"),
    _pointwise("gelu", python=None),
    _pointwise("neg", sign="-"),
    _pointwise("add", sign="+"),
    _pointwise("sub", sign="-"),
    _pointwise("mul", sign="*"),
    _pointwise("div", sign="/"),
    _pointwise("floordiv", cpp=None, python=None),
    _pointwise("ceil_div", cpp="ceilDiv", python=None, printed="ceilDiv"),
    _pointwise("fmod", cpp="fmod|mod", python="fmod|mod", printed="fmod|mod", sign="%", has_float_form=True),
    _pointwise("maximum", printed="max|fmax"),
    _pointwise("minimum", printed="min|fmin"),
    _pointwise("eq", printed="eq|equal", sign="=="),
    _pointwise("ne", printed="ne|notEqual", sign="!="),
    _pointwise("lt", printed="lt|lessThan", sign="<"),
    _pointwise("le", printed="le|lessThanOrEqual", sign="<="),
    _pointwise("gt", printed="gt|greaterThan", sign=">"),
    _pointwise("ge", printed="ge|greaterThanOrEqual", sign=">="),
    _pointwise("logical_not", printed="logical_not|not", sign="!"),
    _pointwise("logical_and", sign="&&"),
    _pointwise("logical_or", sign="||"),
    _pointwise("bitwise_not", cpp="bitwise_not|notOp", sign="~"),
    _pointwise("bitwise_and", cpp="bitwise_and|andOp", sign="&"),
    _pointwise("bitwise_or", cpp="bitwise_or|orOp", sign="|"),
    _pointwise("bitwise_xor", cpp="bitwise_xor|xorOp", sign="^"),
    _pointwise("bitwise_left_shift", printed="bitwise_left_shift|lshift", sign="<<"),
    _pointwise("bitwise_right_shift", printed="bitwise_right_shift|rshift", sign=">>"),
)

_ATTENTION_OPTIONS = "dropout_p={dropout_p}, is_causal={is_causal}, scale={scale})"
OPS = (
    _op("set", "set({x})", "set({x})"),
    _op("cast", "castOp({dtype}, {x})", "cast({x}, dtype={dtype})"),
    _op("full", "full({shape!v}, {value!v}, {dtype})", "full({shape!v}, {value!v}, dtype={dtype})"),
    _op(
        "iota",
        "iota({length!v}, {start!v}, {step!v}, {dtype})",
        "iota({length!v}, {start!v}, {step!v}, dtype={dtype})",
    ),
    *(
        _op(name, name + "({x}, {axes}{dtype:, false, %})", name + "({x}, dims={axes}{dtype:, dtype=%})")
        for name in ("sum", "prod", "max", "min")
    ),
    _op("welford", "Welford({x}, {axes})", "welford({x}, dims={axes})"),
    _op("fused_multiply_sum", "fusedMultiplySum({x}, {y}, {axes})"),
    _op("softmax", "softmax({x}, {axis})"),
    _op("matmul", "matmul({x}, {y})", "matmul({x}, {y})", "matmul({x}, {y})", x="arg1", y="arg2"),
    _op("linear", *["linear({x}, {weight}{bias:, %})"] * 3, x="arg1", weight="arg2"),
    _op("broadcast", "broadcast({x}, {is_new})", "broadcast({x}, is_broadcast_dim={is_new})"),
    _op(
        "squeeze",
        "squeeze({x}, std::vector<int64_t>{axes}{squeeze_expanded:, %})",
        "squeeze({x}, dims={axes}, squeeze_expanded={squeeze_expanded})",
    ),
    _op("expand", "expand({x}, {shape!v})", "expand({x}, shape={shape!v})"),
    _op("reshape", "reshape({x}, std::vector<Val*>{shape!v})", "reshape({x}, new_shape={shape!v})"),
    _op("flatten", "flatten({x}, {start}, {end})"),
    _op("permute", "permute({x}, std::vector<int64_t>{order})", "permute({x}, dims={order})"),
    _op("pad", "pad({x}, {widths!v}, {value!v})", "pad({x}, {widths!v}, {value!v})"),
    _op(
        "slice",
        "slice({x}, std::vector<int64_t>{starts}, std::vector<int64_t>{stops})",
        "slice({x}, start_indices={starts!v}, end_indices={stops!v})",
    ),
    _op("cat", "cat({tensors}, {axis})", "cat({tensors}, dim={axis})"),
    _op("select", "select({x}, {axis}, {index!v})", "select({x}, {index}, dim={axis})"),
    _op(
        "index_select",
        "indexSelect|index_select({x}, {axis}, {index})",
        "index_select({x}, {index}, dim={axis})",
        "indexSelect|index_select( {x}, dim = {axis}, {index} )",
    ),
    _op(
        "gather",
        "gather|torch_gather({x}, {axis}, {index})",
        "gather({x}, {index}, dim={axis})",
        "torchGather|torch_gather|gather( {x}, dim = {axis}, {index} )",
    ),
    _op(
        "take_along_axis",
        "takeAlongAxis|take_along_axis({x}, {index}, {axis})",
        "take_along_axis({x}, {index}, dim={axis})",
        "takeAlongAxis|take_along_axis( {x}, {index}, dim = {axis} )",
    ),
    *(
        _op(
            name,
            name + "({shape!v}, " + parameters + ", {dtype}{seed!v:, %}{offset!v:, %})",
            f"{name}({parameters}" + ", {shape!v}{seed:, rng_seed=%}{offset:, rng_offset=%}, dtype={dtype})",
        )
        for name, parameters in (("uniform", "{low!v}, {high!v}"), ("normal", "{mean!v}, {std!v}"))
    ),
    _op("scan", "scan({x}, {axis}, {combine})", "{function}({x}, dim={axis})"),
    _op(
        "scatter",
        "scatter({x}, {axis}, {index}, {source!v}{combine:, %})",
        "scatter({x}, {index}, {source}, dim={axis})",
    ),
    _op(
        "argsort",
        "argsort({x}, {axis}, {descending}, true)",
        "argsort({x}, dim={axis}, descending={descending}, stable=True)",
    ),
    _op(
        "topk",
        "topk({x}, {k!v}, {axis}, {largest}, true)",
        "topk({x}, {k}, dim={axis}, largest={largest}, sorted=True)",
    ),
    _op(
        "sdpa",
        "sdpfa_fwd({query}, {key}, {value}, {bias}, {mask}, {dropout_p!v}, {is_causal!v}, {scale!v})",
        "sdpfa_fwd({query}, {key}, {value}, {bias}, {mask}, {dropout_p!v}, {is_causal!v}, {scale!v})[:2]",
        "sdpa({query}, {key}, {value}, bias={bias}, mask={mask}, " + _ATTENTION_OPTIONS,
    ),
    Row(
        "sdpa_backward",
        printed="sdpa_bwd({gradient}, {query}, {key}, {value}, {output}, logsum_exp={logsumexp}, "
        + _ATTENTION_OPTIONS,
    ),
)

_UNINLINABLE = "{uninlinable:, std::unordered_set<IterDomain*>%}"
_COPY_OF = "{tensor}->definition()->as<LoadStoreOp>()"
_SELECTED = "{selected:, selected_tensors=%}"
STEPS = (
    Row(define.AddOutput.kind, "fusion.addOutput({tensor})", "fd.add_output({tensor})"),
    Row(
        in_place.AliasOutput.kind,
        "fusion.aliasOutputToInput({output}, {input}, AllocationType::ReuseBuffer)",
        "fd.add_output({output}, {input})",
    ),
    Row(
        loops.SplitAxis.kind,
        "{tensor}->split({axis}, {factor}{inner:, %})",
        "{tensor}.split({axis}, {factor}{inner:, inner_split=%})",
    ),
    Row(loops.MergeAxes.kind, "{tensor}->merge({outer}{inner:, %})", "{tensor}.merge({outer}, {inner})"),
    Row(loops.Reorder.kind, "{tensor}->reorder({moves})", "{tensor}.reorder({moves})"),
    Row(
        loops.Parallelize.kind,
        "{tensor}->axis({axis})->parallelize({parallel})",
        "{tensor}.axis({axis}).parallelize({parallel})",
    ),
    Row(
        loops.SetMemory.kind,
        "{tensor}->setMemoryType({memory})",
        "{tensor}.set_memory_type({memory})",
        keywords={"memory": "memory_type"},
    ),
    Row(
        loops.SetAllocationOrder.kind,
        "{tensor}->setAllocationDomain({order}, {contiguity})",
        "{tensor}.set_allocation_domain("
        "[{tensor}.get_logical_domain()[axis] for axis in {order}], {contiguity})",
    ),
    Row(
        allocation_order.InferAllocationOrder.kind,
        "OptimizationPass<preseg_passes::AllocationDomainPass>::runPass(&fusion)",
    ),
    Row(cache.CacheBefore.kind, "{tensor}->cacheBefore({op_type:%})", "{tensor}.cache_before({op_type:%})"),
    Row(
        cache.CacheAfter.kind,
        "{tensor}->cacheAfter({op_type:%}{cache_op:, %}{readers:, true, %})",
        "{tensor}.cache_after({op_type:%}{cache_op:, %})",
    ),
    Row(load_store.SetOpType.kind, _COPY_OF + "->setOpType({op_type}){cache_op:%}"),
    Row(
        load_store.CircularBuffer.kind,
        "{tensor}->circularBuffer({stages}, {prefetch}, WarpSpecialized({warp_specialized}"
        "{registers:, std::pair<int64_t, int64_t>%}{slice_position:, %}))",
        "fd.sched.warp_specialize({tensor}, {stages}, {prefetch}, {warp_specialized}{registers:, %})",
        keywords={
            "tensor": "tv",
            "stages": "number_of_stages",
            "prefetch": "prefetch_distance",
            "warp_specialized": "parallel_type",
            "registers": "num_registers",
        },
    ),
    Row(group_reductions.GroupReductions.kind, "groupReductions({tensors})"),
    Row(
        mesh.SetDeviceMesh.kind,
        "{tensor}->setDeviceMesh(DeviceMesh({devices}{shape:, %}))",
        "{tensor}.set_device_mesh(multidevice.DeviceMesh({devices}{shape:%}))",
    ),
    Row(cache.CacheFork.kind, "{tensor}->cacheFork()"),
    Row(rfactor.RFactor.kind, "{tensor}->rFactor({axes})", "{tensor}.rfactor({axes})"),
    Row(
        inline.InlineAt.kind,
        "{tensor}->inlineAt({position}{best_effort:, %})",
        "fd.sched.inline_at({tensor}, {position}, {best_effort}, [{tensor}])",
    ),
    Row(inline.ComputeWith.kind, "{tensor}->computeWith({position}{best_effort:, %})"),
    Row(inline.ReplayAndInline.kind, "{tensor}->computeAt({consumer}, {position}{mode:, ComputeAtMode::%})"),
    Row(
        inline.InlineMost.kind,
        "inlineMost({selected:std::vector<TensorView*>%}" + _UNINLINABLE + ")",
        "fd.sched.inline_most(" + _SELECTED + ")",
    ),
    Row(
        inline.InlineAllAt.kind,
        "{function}({selected:%, }{tensor}, {position}, {best_effort}" + _UNINLINABLE + ")",
        "fd.sched.inline_at({tensor}, {position}, {best_effort}" + _SELECTED + ")",
    ),
    Row(
        propagate.Propagate.kind,
        "TransformPropagator propagator({tensor}, {position});\n"
        "{selected:SetSelector selector(%);\n}"
        "MaxLogicalDomainInfoSpanningTree({tensor}{selected:, &selector}).traverse(&propagator)",
        "fd.sched.transform_like({tensor}" + _SELECTED + ")",
    ),
    Row(
        propagate.ParallelizeLike.kind,
        "scheduler_utils::parallelizeAllLike({tensor}, {position}, "
        "std::vector<TensorView*>{selected}, {types})",
        "fd.sched.parallelize_like({tensor}, {position}" + _SELECTED + "{types:, %})",
    ),
    Row(
        propagate.ScheduleLoopDomainsLike.kind,
        "scheduler_tools::scheduleLoopDomainsLike({tensors}, {position}{ids:%}{update_only:, %})",
    ),
    Row(
        loop_domains.ScheduleLoopDomainsBy.kind,
        "scheduler_tools::scheduleLoopDomainsBy({tensors}, {ids}{direction:, Direction::%})",
    ),
    Row(
        loop_domains.PropagateResizeToInputs.kind,
        "scheduler_tools::propagateResizeToInputs({tensor}->definition())",
    ),
    Row(
        loop_domains.CancelReshapes.kind,
        "scheduler_tools::cancelReshapeInLoopDomains({tensor}{skip_innermost:, %})",
    ),
    Row(domains.SplitId.kind, "auto [{made}] = IterDomain::split({source}, {factor}, {inner})"),
    Row(domains.MergeIds.kind, "auto {made} = IterDomain::merge({outer_id}, {inner_id})"),
    Row(domains.ResizeId.kind, "auto {made} = IterDomain::resize({source}, {left}, {right})"),
    Row(domains.SwizzleIds.kind, "auto [{made}] = IterDomain::swizzle({swizzle}, {x_id}, {y_id})"),
    Row(domains.CloneId.kind, "auto {made} = {like}->cloneWithoutRFactor()"),
    Row(domains.MapIds.kind, "fusion.registerExactMapping({source}, {like})"),
    Row(domains.ParallelizeId.kind, "{source}->parallelize({parallel})"),
    Row(domains.SwizzleAxes.kind, "{tensor}->swizzle({swizzle}, {x}, {y})", "{tensor}.swizzle({x}, {y})"),
    Row(domains.SetLoopDomain.kind, "{tensor}->setLoopDomain({ids})"),
    Row(
        domains.SetAllocationDomain.kind,
        "{tensor}->setAllocationDomain({ids}, {contiguity})",
        "{tensor}.set_allocation_domain({ids}, {contiguity})",
    ),
    Row(
        allocation_order.BuildAllocationFromLoops.kind,
        "scheduler_utils::buildAllocationDomainFromLoopIds({tensor})",
    ),
    Row(domains.CommitLeafToLogical.kind, "{tensor}->commitLeafToLogical()"),
)

UNSUPPORTED = (
    Unsupported("swizzles across devices", cpp="swizzle1d", python="swizzle1d"),
    Unsupported(
        "tensor cores",
        cpp=r".*(?:(?<![gG]a)[mM]ma(?![a-z])|MMA).*",  # but not gamma
        python=r"\w*(?:grouped|scaled)_(?:mm|matmul)\w*|mma",
    ),
    Unsupported(
        "streams and explicit communication between GPUs",
        cpp=r".*(?:Communicat|HostIr|hir::|PostOnStream|HostUnit).*",
        python=r"stream|symmetric",
    ),
    Unsupported(
        "indexPutAccumulate",
        cpp="indexPutAccumulate",
        python=r"index_put\w*|index_accumulate",
        printed="indexPutAccumulate",
    ),
    Unsupported(
        "complex types", python=r"complex\w*|real|imag|[Cc]omplex\w+|c(?:float|double)", printed=r"std::.*"
    ),
    Unsupported("block scales and 4-bit floats", python=r"nv_\w*quantize|[Ff]loat4_\w+|[Ff]loat8_e8m0\w*"),
    Unsupported("8-bit floats other than e4m3fn and e5m2", python=r"[Ff]loat8_\w+"),
    Unsupported("unsigned types", python=r"UInt\d+|uint\d+"),
)

ROWS = {row.name: row for row in (*POINTWISE, *OPS, *STEPS)}


def templates(rows: tuple[Row, ...], language: Language) -> dict[str, str]:
    """What is written for each of the rows that the language has."""
    return {row.name: template for row in rows if (template := row.template(language))}


@functools.cache
def pointwise_names(language: Language) -> Mapping[str, str]:
    """The op for each name that is read. The workbench's own name is read in every language."""
    spellings = ((row.name, getattr(row, language) or row.name) for row in POINTWISE)
    return {name: op for op, names in spellings for name in (op, *names.split("|"))}


@functools.cache
def plain_calls(language: Language) -> tuple[tuple[Row, Signature], ...]:
    """The ops and steps that a reader can follow from their rows alone."""
    return tuple((row, signature) for row in (*OPS, *STEPS) if (signature := row.signature(language)))


def unsupported(name: str, language: Language) -> str | None:
    """The feature that a name belongs to, if it is one that the workbench lacks."""
    patterns = ((row.feature, getattr(row, language)) for row in UNSUPPORTED)
    return next((feature for feature, pattern in patterns if pattern and re.fullmatch(pattern, name)), None)
