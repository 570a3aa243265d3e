"""Follows Python's syntax without executing it. A dialect's reader is a subclass of `Interpreter`.

It overrides the public methods that meet its own values, and leaves the rest to `super()`:

- `named`: what an undefined dotted name holds. `call_named` calls one, and `foreign` one that nobody knows.
- `attribute`, `item`, `apply` and `operate`: `a.b`, `a[b]`, `a(b)` and `a + b`.
- `truth_of` and `listed`: `if a` and `for x in a`.
- `assign`, `set_attribute` and `set_item`: `a = …`, `a.b = …` and `a[b] = …`.
- `decorated`: what a `def` or a `class` gives its name. `statement`: any statement, before it is followed.
- `is_building`, `note`, `asserted` and `damaged`: what is said of the text.
"""

from workbench.frontend.interp.python.statements import Interpreter

__all__ = ["Interpreter"]
