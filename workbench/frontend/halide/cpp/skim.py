"""Tells the C++ that cannot bear on a pipeline, which need not be understood, from its words alone."""

from __future__ import annotations

import re

from workbench.arith.expr import Expr
from workbench.frontend.halide.model import Model
from workbench.frontend.halide.operands import flat, is_host_number, is_mutable
from workbench.frontend.interp.cpp.interpreter import Interpreter
from workbench.frontend.interp.cpp.source.syntax import Syntax
from workbench.frontend.interp.cpp.values import Class, Closure, Function, Place, Record
from workbench.frontend.interp.values import Unknown

_OF_HALIDE = re.compile(
    r"\b(?:Func|Var|RDom|Expr|ImageParam|Param|Pipeline|Input|Output|set_min|crop|translate|transpose|slice)\b"
)
_WRITTEN = re.compile(
    r"\b(\w++)(?:\s*+\[[^;=]{0,200}\]|\.\w++)*\s*(?:(?:[-+*/%|&^]|<<|>>)?=(?!=)|\+\+|--)"
    r"|(?:\+\+|--|>>|[(,=]\s*&)\s*(\w+)"
    r"|\b(\w++)\.(?:push_back|emplace\w*|insert|resize|clear|pop_back|erase|data|begin)\b"
)
_LOCAL = re.compile(r"\b(?:int|float|double|size_t|u?int\d+_t)\s+(\w+)")
_OWNER = re.compile(r"\b(\w++)(?:\[[^\]]{0,80}\])?\s*\.\s*(?!name\b|realize\b)\w+\(")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


def written(text: str) -> set[str]:
    """The variables that some statements may change."""
    return set(map("".join, _WRITTEN.findall(text)))


def _without_parameters(function: Closure) -> str:
    """Its body. A parameter `x` that is a copy of a number is not the caller's Var of that name."""
    copies = (each for each in function.parameters if re.fullmatch(r"(?:const )?\w+ \w+", each.text))
    names = {each.text.rpartition(" ")[2] for each in copies if not _OF_HALIDE.search(each.text)}
    return re.sub(r"\w+", lambda word: "_" if word[0] in names else word[0], function.body.text)


def _texts(cpp: Interpreter, node: Syntax) -> list[str]:
    """The statement, and the text's functions and classes that it may use."""
    texts, seen = [_COMMENT.sub("", node.text)], set[str]()
    for text in texts:
        for word in set(re.findall(r"\w+", text)) - seen:
            seen.add(word)
            match cpp.held(word):
                case Function(overloads):
                    texts += map(_without_parameters, overloads)
                case Class(syntax) | Record(definition=Class(syntax)):
                    texts.append(syntax.text)
    return texts


def is_plain(cpp: Interpreter, m: Model, node: Syntax) -> bool:
    text = "\n".join(_texts(cpp, node))
    words = set(re.findall(r"\w+", re.sub(r'"[^"\n]*"', "", text))) - set(_LOCAL.findall(text))
    values = flat(cpp.held(word) if word in cpp.scope else m.undeclared.get(word) for word in words)
    return not _OF_HALIDE.search(text) and not any(
        is_mutable(value) or (isinstance(value, Expr) and not is_host_number(value)) for value in values
    )


def may_schedule(function: Function) -> bool:
    """Whether it calls a method of a Func that it has captured."""
    owners = ((each.scope, name) for each in function.overloads for name in _OWNER.findall(each.body.text))
    return any(name in scope and is_mutable(scope[name].value) for scope, name in owners)


def forget(cpp: Interpreter, node: Syntax, why: str) -> None:
    """What a statement that was not followed may have written becomes unknown."""
    text, scope = "\n".join(_texts(cpp, node)), cpp.scope
    objects = {word for word in re.findall(r"\w+", text) if isinstance(cpp.held(word), Record)}
    for name in {*objects, *written(text)} - set(_LOCAL.findall(node.text)):
        if (place := scope.get(name)) and not is_mutable(place.value):
            place.put(cpp.dialect.converted(Unknown(why), place.type))
    for declarator in node.all("declarator") if "type" in node.fields else ():
        for name in re.findall(r"\w+", declarator.text)[:1]:
            scope[name] = Place([cpp.dialect.converted(Unknown(why), node["type"].text)])
            cpp.dialect.christen(scope[name].value, name)
