"""What a generator declares, in either language."""

from __future__ import annotations

from workbench.arith.dtypes import DType
from workbench.arith.expr import Number
from workbench.frontend.halide.arithmetic import constant
from workbench.frontend.halide.language import Func, Image, Param, checked_rank, invalid
from workbench.frontend.halide.model import Model


class Interface:
    """Every input is one of the fusion's, in the order of declaration, whether or not it is read."""

    def __init__(self, m: Model) -> None:
        self.m = m
        self.outputs: list[Func] = []

    def _type(self, name: str, declared: DType | None) -> DType | None:
        """What the class leaves open, the thread's command line may give."""
        is_open = declared is None and self.m.recording.given(f"{name}_bits") is None
        built = (dtype for member, dtype in self.m.settings.types if member == name)
        return next(built, None) if is_open else declared

    def image(self, name: str, dtype: DType | None, rank: int | None) -> Image:
        self.m.declared.append(made := self.m.image(name, self._type(name, dtype), rank))
        return made

    def scalar(self, name: str, dtype: DType, default: Number | None) -> Param:
        self.m.declared.append(made := self.m.param(dtype, name))
        made.estimate = None if default is None else constant(default, dtype).value
        return made

    def output(self, name: str, dtype: DType | None, rank: int | None) -> Func:
        dtype = self._type(name, dtype)
        self.outputs.append(made := self.m.func(name, dtype=dtype, rank=checked_rank(rank), is_declared=True))
        return made

    def replace(self, output: Func, func: Func) -> Func:
        """`output = func` makes that Func the output itself."""
        if output not in self.outputs or output.definitions or func in self.outputs:
            raise invalid(f"The output {output.name} is given a Func twice.")
        if func.definitions and (
            output.dtype not in (None, func.dtype) or output.rank not in (None, func.rank)
        ):
            raise invalid(
                f"{func.name} does not have the type and the dimensions of the output {output.name}."
            )
        self.m.change()
        func.mins, func.extents = output.mins | func.mins, output.extents | func.extents
        func.estimates = output.estimates | func.estimates
        func.name, func.is_named, func.is_helper = output.name, True, False
        self.outputs[self.outputs.index(output)] = func
        return func

    def finish(self) -> None:
        if self.outputs:
            self.m.origin = self.outputs[0].origin
            self.m.use(tuple(self.outputs)).inputs = self.m.declared
