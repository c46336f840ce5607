"""Run those of a student's statements that can bear on an answer, and none of the scratch work.

They run inside a blank handout's `bridgepolicy` module. So `def attend` and `bp.attend = ...`
come to the same thing, and the last one counts.
"""

import ast
import inspect
import symtable
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from submission import Statement

REFLECTION = {"setattr", "exec", "globals", "vars"}  # these can attach an answer under any name


def globals_read(node: ast.stmt) -> set[str]:
    """The global names that a statement reads, also from within its functions."""

    def within(table: symtable.SymbolTable) -> Iterator[str]:
        yield from (
            s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()
        )
        for child in table.get_children():
            yield from within(child)

    with suppress(SyntaxError):
        return set(within(symtable.symtable(ast.unparse(node), "statement", "exec")))
    return set()


def imports(node: ast.stmt) -> list[str]:
    aliases = (part for part in ast.walk(node) if isinstance(part, ast.alias))
    return [(alias.asname or alias.name).partition(".")[0] for alias in aliases]


def attaches(node: ast.stmt, helpers: set[str]) -> bool:
    """Whether it sets an attribute or a global, itself or through one of these functions."""
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ctx=ast.Store()) | ast.Attribute(attr="__dict__") | ast.Global():
                return True
            case ast.Call(ast.Name(name)) if name in helpers:
                return True
    return False


def changes(node: ast.stmt, modules: set[str]) -> set[str]:
    """The names that it sets or fills: def x, x = ..., x[i] = ..., x.append(...)."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    names = set()
    for part in ast.walk(node):
        match part:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names.add(name)
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                names.add(name)
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name not in modules:
                names.add(name)
    return names


def needed(statements: list[Statement], functions: list[str]) -> list[Statement]:
    """Imports and definitions; whatever attaches or sets these functions; and what that reads."""
    nodes = [node for _, node in statements]
    modules = {name for node in nodes for name in imports(node)} | {"torch"}
    answers = {function.rpartition(".")[2] for function in functions}
    helpers = set(REFLECTION)
    kept: set[ast.stmt] = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            if attaches(node, helpers):
                helpers.add(node.name)
            if node.decorator_list or node.name in answers:
                kept.add(node)
        elif not isinstance(node, ast.ClassDef) and (imports(node) or attaches(node, helpers)):
            kept.add(node)
    wanted = {function.partition(".")[0] for function in functions}.union(*map(globals_read, kept))
    changed = {node: changes(node, modules) for node in nodes}
    while more := {node for node in nodes if changed[node] & wanted} - kept:
        kept |= more
        wanted = wanted.union(*map(globals_read, more))
    kept |= {node for node in nodes if isinstance(node, ast.FunctionDef)}
    return [(where, node) for where, node in statements if node in kept]


def new_module(name: str, source: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    exec(compile(source, name, "exec"), vars(module))
    return module


def is_blank(function: Any) -> bool:
    return inspect.isfunction(function) and function.__code__.co_names == ("NotImplementedError",)


def can_replace(new: Any, old: Any) -> bool:
    """Whether `new` takes the arguments that `old` needs, as far as can be told."""
    try:
        parameters = inspect.signature(old).parameters.values()
        inspect.signature(new).bind(*(p for p in parameters if p.default is p.empty))
    except ValueError:  # one of torch's own functions, which show no signature
        return True
    except TypeError:
        return False
    return True


def execute(statement: Statement, module: ModuleType) -> None:
    where, node = statement
    exec(compile(ast.Module([node], []), where, "exec"), vars(module))


def remember(code: dict[str, Any], module: ModuleType, blanks: dict[str, Any]) -> None:
    """Note the module's functions, classes and imports, but not what merely takes their names.

    So `sample = sample(...)` and `F = 32` displace nothing, and `def sample(n)` no answer.
    """
    for name, new in vars(module).items():
        if name in blanks and name in code and not is_blank(code[name]):
            fits = can_replace(new, blanks[name]) or not can_replace(code[name], blanks[name])
        else:
            fits = True
        if fits and (callable(new) or isinstance(new, ModuleType)):
            code[name] = new


def graft(core: ModuleType, student: ModuleType, function: str) -> None:
    """Put one of the student's functions into a core, with any helpers of its class."""
    owner, _, name = function.rpartition(".")
    theirs: Any = getattr(student, owner) if owner else student
    ours = getattr(core, owner) if owner else core
    if not hasattr(theirs, name):
        raise NotImplementedError(f"the file has no function {function}")
    setattr(ours, name, getattr(theirs, name))
    for helper, value in inspect.getmembers_static(theirs) if owner else ():
        if not hasattr(ours, helper):
            setattr(ours, helper, value)
