"""Instrumented code for long runs, into which LLVM inlines the runtime. It makes the same checks.

A site's words are copied to the stack, with constants for its sizes and `noalias` parameters for its arrays.
LLVM then keeps them and the clock in registers, drops the cases that are for other kinds of memory, and
hoists what does not change out of loops. That runs five to ten times faster, and takes longer to compile.
"""

from typing import Any

from llvmlite import ir

from workbench.backends.checker.codegen import CheckedCode, Clock, Site, Word, dimensions, shadows
from workbench.backends.cpu.codegen.builder import I64, Type, Value
from workbench.lower.kernel_ir import Buffer


class InlinedCode(CheckedCode):
    """Its module must be compiled together with `runtime_source`, with internal linkage."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        b, passed = self.b, self._clock
        self._words: dict[Buffer | None, Value] = {}
        self._clock = b.stack(I64, len(Clock))
        for word in map(int, Clock):
            b.store(b.load(b.at(passed, I64, word), typ=I64), b.at(self._clock, I64, word))

    def _call(self, name: str, result: Type, site: Site, record: Value, *args: Value) -> Value:
        if site.accessible not in self._words:
            self._words[site.accessible] = self._words_on_stack(site.accessible)
        words = self._words[site.accessible]
        self.b.store(record, self.b.at(words, I64, int(Word.RECORD)))
        # It is declared in a module that is thrown away, since the runtime's text defines it.
        function = ir.Function(ir.Module(), ir.FunctionType(result, [x.type for x in (words, *args)]), name)
        return self.b.call(function, [words, *args])

    def _words_on_stack(self, buffer: Buffer | None) -> Value:
        """The words that all sites of a buffer share, written once at the start of the kernel."""
        values = {Word.CLOCK: self._clock}
        if buffer is not None:
            values |= {word: I64(number) for word, number in dimensions(buffer).items()}
            for word in (Word.DATA, Word.THREAD_LIVES, *shadows(buffer)):
                self._arrays.append((buffer, word))
                values[word] = self.parameter()
                values[word].add_attribute("nonnull")
        words, prologue = self.b.stack(I64, len(Word)), self.b.prologue
        for word, value in values.items():
            prologue.store(value, prologue.gep(words, [I64(int(word))], source_etype=I64))
        return words
