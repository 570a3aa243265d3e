"""Which case study a text is about, so that a thread with no program in it still leads somewhere."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum

from workbench.diagnostics import Diagnostic, Error, Kind


class CaseStudy(Enum):
    """A notebook of `notebooks/cases/`, its subject, and the words in which people write of that."""

    SQUEEZE = "squeeze_then_broadcast", "a squeeze that stops inlining", r"\bsqueez(?:e|es|ed|ing)\b(?!\()"
    PROMOTION = "needless_promotion", "loop promotion", r"(?<!type )\bpromot(?:ion|ed)|\bIEL\b"
    LAYOUT = "bias_decides_the_layout", "allocation order", r"(?:allocation|stride) order|memory format"
    REDUCTION = "inlining_a_reduction", "inlining a reduction", r"\binlin\w+ (?:an? |the )?reduction"
    INDEX = "unbounded_index", "indices that come from data", r"indirect (?:load|access|index)|data.dependent"

    def __init__(self, notebook: str, subject: str, words: str) -> None:
        self.path, self.subject = f"notebooks/cases/{notebook}.ipynb", subject
        self.words = re.compile(words, re.IGNORECASE)


def case_study_of(text: str) -> CaseStudy | None:
    """The one whose words the text uses most.

    >>> case_study_of("Why is this loop promoted?").path, case_study_of("Hello")
    ('notebooks/cases/needless_promotion.ipynb', None)
    """
    counts = {case: len(case.words.findall(text)) for case in CaseStudy}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


@dataclass(frozen=True, slots=True)
class NoProgram(Diagnostic):
    """A text with nothing to read, and the case study that is nearest to it."""

    case_study: CaseStudy | None = None


def no_program(text: str, wanted: str) -> Error:
    """The refusal of a text that has none of the `wanted` kinds of program."""
    message = (
        f"There is no fusion in this text. Paste {wanted}. If the text only describes a fusion, start from "
        "an example in the gallery of wb.Fusion().explore(), or from a case study in notebooks/cases/."
    )
    if "__global__" in text:
        message += " To check a CUDA kernel from nvFuser without its fusion, use wb.check_cuda(text)."
    if case := case_study_of(text):
        message += f" The text seems to be about {case.subject}, which the case study {case.path} covers."
    return Error(NoProgram(Kind.NO_PROGRAM, message, case_study=case))
