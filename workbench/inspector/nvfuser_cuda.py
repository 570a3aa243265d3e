"""nvFuser's CUDA as a listing that is tied to the picture, with its faults and how it differs from ours."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.diagnostics import Error

if TYPE_CHECKING:
    from workbench.api.fusion import Fusion
    from workbench.audit.running import Audit

_TENSOR = re.compile(r"\bT\d+\b")


def has_nvfuser_cuda(fusion: Fusion) -> bool:
    source = fusion._history.source
    return source is not None and "__global__ void" in source.text


class NvfuserCudaView:
    """The pasted kernels, at the example inputs. A remark has a `title`, a `text`, a `line` and `tensors`."""

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion

    @cached_property
    def _audit(self) -> Audit:
        from workbench.audit.running import Audit

        return Audit(self._fusion._history, self._fusion.example_inputs())

    def listing(self) -> dict[str, Any]:
        """The `text` of all the kernels, with the `numbers` and `origins` of its lines, and `differences`."""
        from workbench.audit.differences import differences
        from workbench.lower.pipeline import lower

        audit, lines, found = self._audit, list[tuple[int, str, list[int]]](), []
        for pair in audit.pairs:
            if not pair.kernel:
                continue
            for number, text in enumerate(pair.kernel.text.split("\n"), pair.kernel.line):
                named = (pair.tensors.get(name) for name in dict.fromkeys(_TENSOR.findall(text)))
                lines.append((number, text, [tensor.id for tensor in named if tensor]))
            try:
                kernel, expectation = audit.prepared(pair)
                ours = lower(audit.state, audit.call.binding).passes["bind"]
                found += [
                    _remark(x.topic, x.text, x.line, [x.tensor])
                    for x in differences(kernel, ours, expectation)
                ]
            except Error as error:
                found.append(_remark("not compared", error.diagnostic.message, error.diagnostic.line, []))
        return {
            "text": "\n".join(text for _, text, _ in lines),
            "numbers": [number for number, _, _ in lines],
            "origins": [([], tensors) for _, _, tensors in lines],
            "differences": found,
            "is_of_this_step": audit.state is self._fusion._state,
        }

    def verdict(self) -> dict[str, Any]:
        """What the checker finds in nvFuser's kernels."""
        report = self._audit.run(compares=True)
        problems = [_remark(x.kind.value, x.message, x.line, list(x.tensors)) for x in report.problems]
        return {"summary": report.summary, "problems": problems, "notes": report.notes}


def _remark(title: str, text: str, line: int | None, tensors: list[int]) -> dict[str, Any]:
    return {"title": title, "text": text, "line": line, "tensors": tensors}
