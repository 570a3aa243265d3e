"""What a text is told when it asks about its target."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from workbench.frontend.halide.library.expressions import as_type
from workbench.frontend.halide.library.table import entries, function, method, unknown
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import flat
from workbench.frontend.interp.cpp.values import Enumerator
from workbench.frontend.interp.values import Unknown

_VECTOR_BYTES = 32
_GPUS = {"cuda", "opencl", "metal", "vulkan", "d3d12compute", "webgpu"}
_HOST = {"sse41", "avx", "avx2", "fma", "f16c"}


@dataclass(eq=False)
class Target:
    """`features` are in lower case. One that `is_open` is the user's to choose."""

    features: set[str] = field(default_factory=lambda: set(_HOST))
    is_open: bool = False


def _setting(m: Model, name: str, yes: str, no: str) -> bool:
    if (given := m.recording.given(name)) is not None:
        return bool(given)
    value: bool = getattr(m.settings, name)
    m.assume(f"{yes if value else no}. For the other case, use wb.paste(text, {name}={int(not value)}).")
    return value


@function("get_host_target", "Target")
def target(m: Model, *arguments: Any) -> Target:
    if arguments and isinstance(arguments[0], Target):
        return Target(set(arguments[0].features), arguments[0].is_open)
    made = Target()
    set_feature(m, made, *arguments)
    return made


def _names(features: tuple[Any, ...]) -> set[str]:
    words = (x.name if isinstance(x, Enumerator) else x for x in flat(features))
    return {part for word in words if isinstance(word, str) for part in re.split(r"\W", word.lower())}


@method(Target, "set_feature", "set_features")
def set_feature(m: Model, owner: Target, *features: Any) -> None:
    is_on = not any(x is False for x in features)
    owner.features = owner.features | _names(features) if is_on else owner.features - _names(features)


@method(Target, "with_feature", "without_feature")
def with_feature(m: Model, owner: Target, feature: Any, *, name: str) -> Target:
    set_feature(m, made := target(m, owner), feature, name == "with_feature")
    return made


@method(Target, "has_gpu_feature")
def has_gpu(m: Model, owner: Target) -> bool:
    yes, no = "The target is assumed to have CUDA", "The target is assumed to be a CPU"
    return bool(owner.features & _GPUS) or (owner.is_open and _setting(m, "gpu", yes, no))


@method(Target, "has_feature", "features_any_of")
def has_feature(m: Model, owner: Target, *features: Any) -> bool:
    names = _names(features)
    if owner.is_open and m.settings.any_feature and names - owner.features:
        m.assume(
            f"The code builds nothing for a default target, so the target is assumed to have {min(names)}."
        )
        return True
    return bool(names & owner.features) or ("cuda" in names and owner.is_open and has_gpu(m, owner))


@function("natural_vector_size")
@method(Target, "natural_vector_size")
def vector_size(m: Model, first: Any, second: Any = None) -> int:
    m.assume(f"The natural vector size is assumed to be {_VECTOR_BYTES} bytes.")
    return _VECTOR_BYTES // as_type(first if second is None else second).itemsize


@function("using_autoscheduler")
def is_autoscheduled(m: Model) -> bool:
    yes = "The code is read as if an autoscheduler were in use, although none is run"
    return _setting(m, "autoscheduler", yes, "The code is read as if no autoscheduler were in use")


def field_of(name: str) -> Any:
    fields = {"arch": Enumerator("Target", "X86"), "os": Enumerator("Target", "Linux"), "bits": 64}
    return fields.get(name, Unknown("it depends on the machine"))


_OPEN = "get_target get_jit_target_from_environment get_target_from_environment"
_HAS_DEVICE = "host_supports_target_device get_device_interface_for_device_api"
entries(None, {_OPEN: lambda m: Target(is_open=True), _HAS_DEVICE: lambda m, *given: True})
method(Target, "supports_type", "supported")(lambda m, *given: True)
method(Target, "to_string", "get_required_device_api")(unknown("it depends on the machine"))
