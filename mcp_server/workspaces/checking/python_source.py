"""Reading Python without running it, and without its comments, layout, docstrings and annotations."""

import ast
import warnings
from collections import defaultdict
from collections.abc import Iterable

Function = ast.FunctionDef | ast.AsyncFunctionDef


def parse(text: str) -> ast.Module | None:
    """None if this interpreter cannot read it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def strip(module: ast.Module) -> None:
    """Take out the docstrings and the annotations of functions."""
    for node in ast.walk(module):
        if isinstance(node, ast.arg):
            node.annotation = None
        if isinstance(node, Function):
            node.returns = None
        if isinstance(node, Function | ast.ClassDef | ast.Module) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]


def text_of(nodes: Iterable[ast.AST]) -> str:
    try:
        return "\n".join(ast.unparse(node) for node in nodes)
    except RecursionError:
        return "(too deeply nested to read)"


def bindings(statements: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """The statements that give each name its value."""
    bound: dict[str, list[ast.stmt]] = defaultdict(list)
    for statement in statements:
        if isinstance(statement, Function | ast.ClassDef):
            bound[statement.name].append(statement)
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                bound[node.id].append(statement)
    return dict(bound)


def with_what_they_use(nodes: Iterable[ast.AST], bound: dict[str, list[ast.stmt]]) -> list[ast.AST]:
    reached = list(nodes)
    for node in reached:
        for name in ast.walk(node):
            if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Load):
                reached += [statement for statement in bound.get(name.id, []) if statement not in reached]
    return reached
