"""What a user interface needs of a fusion, beyond its public methods.

Everything here takes a `Fusion` and gives plain data. Steps, tensors and axes are known by their numbers.

    HistoryView     the steps of every branch, what each changed, and the text that they were pasted from
    PasteCall       how that text was read, and how to read it again after an edit
    StateView       the tensors after one step, and what a call would do to them
    KernelView      the lowered kernel, with the axes behind each line and the threads behind each element
    NvfuserCudaView the CUDA that the text quotes, its faults, and where it differs from that kernel
    accesses_of, index_view
                    the accesses to a tensor, and the derivation of one with the numbers of an iteration
    picture_parts   the picture that a `Look` asks for, as cards that can be replaced one at a time
    explain, facts  why a tensor is scheduled as it is, and what the schedule comes to
    describe_fix, fix_cost
                    what a fix does, and what it costs
    log_outline, stage_details, reported_failure, compiler_choices
                    a log of nvFuser's, the failure that a text reports, and what nvFuser can be asked with
    call_of, operators, choices, parse_value, format_value
                    steps as calls of the public API, and their arguments as text

None of those changes the fusion. `HistoryEditor` alone does, for the changes that no public method makes.
"""

from workbench.analysis.id_model.graphs import parse_mode as parse_mode
from workbench.api.failures import NvfuserError as NvfuserError
from workbench.backends.runtime.cancel import cancelled_by as cancelled_by
from workbench.backends.runtime.cancel import raise_if_cancelled as raise_if_cancelled
from workbench.draw.look import Look as Look
from workbench.frontend.text.case_studies import CaseStudy as CaseStudy
from workbench.frontend.text.case_studies import NoProgram as NoProgram
from workbench.inspector.calls import call_of as call_of
from workbench.inspector.calls import choices as choices
from workbench.inspector.calls import format_value as format_value
from workbench.inspector.calls import operators as operators
from workbench.inspector.calls import parse_value as parse_value
from workbench.inspector.calls import scheduling_methods as scheduling_methods
from workbench.inspector.copies import copy_pictures as copy_pictures
from workbench.inspector.copies import has_copy_pictures as has_copy_pictures
from workbench.inspector.editor import HistoryEditor as HistoryEditor
from workbench.inspector.findings import Finding as Finding
from workbench.inspector.findings import explain as explain
from workbench.inspector.findings import facts as facts
from workbench.inspector.findings import tensor_in_question as tensor_in_question
from workbench.inspector.fixes import describe_fix as describe_fix
from workbench.inspector.fixes import fix_cost as fix_cost
from workbench.inspector.history import HistoryView as HistoryView
from workbench.inspector.indices import accesses_of as accesses_of
from workbench.inspector.indices import index_view as index_view
from workbench.inspector.kernel import KernelView as KernelView
from workbench.inspector.kernel import machine_target as machine_target
from workbench.inspector.kernel import no_timings as no_timings
from workbench.inspector.log import ReportedFailure as ReportedFailure
from workbench.inspector.log import compiler_choices as compiler_choices
from workbench.inspector.log import log_outline as log_outline
from workbench.inspector.log import reported_failure as reported_failure
from workbench.inspector.log import stage_details as stage_details
from workbench.inspector.nvfuser_cuda import NvfuserCudaView as NvfuserCudaView
from workbench.inspector.nvfuser_cuda import has_nvfuser_cuda as has_nvfuser_cuda
from workbench.inspector.pasting import PasteCall as PasteCall
from workbench.inspector.picture import picture_file as picture_file
from workbench.inspector.picture import picture_parts as picture_parts
from workbench.inspector.picture import search as search
from workbench.inspector.picture import svg_with_note as svg_with_note
from workbench.inspector.state import Preview as Preview
from workbench.inspector.state import StateView as StateView
from workbench.inspector.state import TensorView as TensorView
from workbench.lower.emit.sync_analysis import MissingSync as MissingSync
