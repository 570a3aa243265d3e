"""How much the readers take. Past a limit, a paste is refused or stops with a message that names it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    """The most of each thing that a pasted text may have. docs/reference/pasting.md explains each."""

    text_characters: int = 1_000_000
    text_lines: int = 30_000
    line_characters: int = 100_000
    log_characters: int = 50_000_000
    log_lines: int = 1_000_000

    statement_characters: int = 200_000
    loop_trips: int = 10_000
    call_depth: int = 20
    container_items: int = 10_000
    scalar_terms: int = 500
    formula_terms: int = 20_000

    python_lines: int = 10_000
    python_work: int = 150_000
    python_block_depth: int = 40

    cpp_statements: int = 5_000
    cpp_work: int = 400_000
    cpp_repeated_work: int = 70_000
    cpp_fusions: int = 20
    cpp_statement_depth: int = 100
    macro_characters: int = 2_000

    fusion_calls: int = 4_000
    array_axes: int = 64
    iter_domains: int = 200

    dumps: int = 100
    dump_ops: int = 3_000
    dump_axes: int = 32
    dump_expression_depth: int = 120
    dump_expression_terms: int = 10_000

    tvm_axes: int = 32
    tvm_stage_loops: int = 100
    tvm_loop_depth: int = 64
    tvm_stores: int = 100

    halide_pipelines: int = 30
    halide_funcs: int = 1_000
    halide_definitions: int = 1_500
    halide_directives: int = 2_000
    halide_dimensions: int = 16
    halide_stage_loops: int = 32


LIMITS = Limits()
