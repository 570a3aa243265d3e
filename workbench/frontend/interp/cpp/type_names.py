"""How C++ spells types: qualifiers, template arguments, and the names of numbers."""

import re
from functools import lru_cache

from workbench.arith.dtypes import DType
from workbench.frontend.interp.cpp.source.outline import split_list

LONGEST_TYPE = 1000  # characters, with its aliases written out
_QUALIFIERS = re.compile(r"\b(?:const|constexpr|static|volatile|typename|struct)\b")
_INTEGER = re.compile(r"(?:unsigned|signed|long|short|int|char)+")
_NUMBERS = {
    **{f"{dtype}_t": dtype for dtype in DType},
    **{"bool": DType.BOOL, "float": DType.FLOAT32, "double": DType.FLOAT64},
    **{"size_t": DType.UINT64, "ssize_t": DType.INT64},
}
_UNQUALIFIED = {name: f"std::{name}" for name in ("vector", "array", "map", "pair", "string")}


@lru_cache(maxsize=4096)
def split_template(spelling: str) -> tuple[str, str]:
    """The name with no template arguments, and the first list of those.

    >>> split_template("const vector<std::pair<int, int>>")
    ('std::vector', 'std::pair<int,int>')
    """
    name, template = "".join(_QUALIFIERS.sub("", spelling).split()), ""
    if 0 <= (start := name.find("<")) < (end := name.rfind(">")):
        name, template = name[:start] + name[end + 1 :], name[start + 1 : end]
    return (_UNQUALIFIED.get(name, name) if template or name == "string" else name), template


def template_parts(template: str) -> list[str]:
    """There is at least one."""
    return split_list(template, "<>()") or [""]


@lru_cache(maxsize=4096)
def number_type(name: str) -> DType | None:
    if not _INTEGER.fullmatch(name):
        return _NUMBERS.get(name.removeprefix("std::"))
    bits = 8 if "char" in name else 16 if "short" in name else 64 if "long" in name else 32
    return DType(f"{'u' * ('unsigned' in name)}int{bits}")
