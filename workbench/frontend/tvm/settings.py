"""Where scripts get their sizes from, beside plain numbers: NumPy's arrays, and the command line."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from workbench.frontend.interp.python.values import Instance, last_name
from workbench.frontend.interp.values import Unknown
from workbench.frontend.tvm.tensors import listed
from workbench.frontend.tvm.values import Modelled, Native, plain

if TYPE_CHECKING:
    from workbench.frontend.tvm.session import Session

# Where each function has its shape, and its type, among its arguments.
_MAKERS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("zeros", "ones", "empty"), (0, 1)),
    **dict.fromkeys(("random.random", "random.random_sample", "random.standard_normal"), (0, None)),
    **dict.fromkeys(("random.uniform", "random.normal"), (2, None)),
    "random.randint": (2, 3),
}


@dataclass(frozen=True, slots=True)
class Data(Unknown):
    """A NumPy array, of which only the shape and the type are known."""

    shape: tuple[int, ...] = ()
    dtype: Any = None

    def attribute(self, name: str) -> Any:
        """None for one that is not known."""
        if name == "astype":
            return Native(lambda dtype, **options: replace(self, dtype=_type_name(dtype)), name)
        return {"shape": self.shape, "ndim": len(self.shape), "dtype": self.dtype}.get(name)


def _type_name(dtype: Any) -> Any:
    return last_name(dtype) if "." in (getattr(dtype, "name", None) or "") else dtype


def array(path: str, arguments: list[Any], options: dict[str, Any], why: Unknown) -> Unknown:
    """What a call of NumPy's gives: an array of a known shape, or else `why`."""
    module, _, name = path.partition(".")
    given: dict[Any, Any] = {**dict(enumerate(arguments)), **options}
    if module in ("np", "numpy") and name in ("random.rand", "random.randn"):
        shape: Any = arguments
        dtype = None
    elif module in ("np", "numpy") and name in _MAKERS:
        shape = given.get("size", given.get("shape", given.get(_MAKERS[name][0])))
        dtype = given.get("dtype", given.get(_MAKERS[name][1]))
    else:
        return why
    sizes = tuple(map(plain, listed(shape)))
    if not sizes or not all(isinstance(size, int) for size in sizes):
        return why
    default = "int64" if name.endswith("randint") else "float64"
    return Data(why.why, wanted=why.wanted, shape=sizes, dtype=_type_name(dtype) or default)


@dataclass(eq=False)
class Parser(Modelled):
    """An `ArgumentParser`. Each option has its default, unless `paste` is given one of its name."""

    OFFERS = ("add_argument", "parse_args")
    session: Session
    defaults: dict[str, Any] = field(default_factory=dict)

    def add_argument(self, *flags: str, **options: Any) -> None:
        longest = next((flag for flag in flags if flag.startswith("--")), flags[0])
        name = options.get("dest", longest.lstrip("-").replace("-", "_"))
        switch = {"store_true": False, "store_false": True}.get(options.get("action", ""))
        default = options.get("default", switch)
        if (given := self.session.given(name)) is not None:
            default = given
        elif default is None and (options.get("required") or not longest.startswith("-")):
            default = self.session.named(name)
        self.defaults[name] = default

    def parse_args(self) -> Instance:
        self.session.assume("Each option has its default. Give paste another by name.")
        return Instance(dict(self.defaults))
