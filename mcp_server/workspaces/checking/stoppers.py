"""What keeps a file's tests from running: an early exit, a later definition, or a lost call to start them."""

import ast
import re

from mcp_server.workspaces.checking import definitions, python_source

_PYTHON_EXIT = re.compile(r"(?:(?:sys\.exit|os\._exit|exit|quit|raise SystemExit)\(0?\)|raise SystemExit)")
_PYTHON_START = re.compile(r"(?:(?:unittest|pytest)\.)?main")
_JAVASCRIPT_EXIT = re.compile(r"(?m)^process\.exit\(\s*0?\s*\)")
_JAVASCRIPT_START = re.compile(r"([\w$]+)\.run\(\s*\)")
_TEMPLATE = re.compile(r"`(?:\\.|[^`\\])*+`")


def exits(path: str, text: str) -> list[str]:
    """The statements at the top level that end the program with success. A plain script may end with one."""
    if not re.search(r"(?i)exit|quit", text):
        return []
    if path.endswith(".py"):
        statements = _python_statements(text)
        pattern = _PYTHON_EXIT
    else:
        code = _TEMPLATE.sub("``", definitions.without_comments(path, text))
        statements = [line for line in code.splitlines() if line.strip()]
        pattern = _JAVASCRIPT_EXIT
    if statements and pattern.match(statements[-1]) and not definitions.in_file(path, text):
        statements.pop()
    return [found[0] for found in map(pattern.match, statements) if found]


def _python_statements(text: str) -> list[str]:
    module = python_source.parse(text)
    statements: list[ast.stmt] = []
    for node in module.body if module else []:
        if isinstance(node, ast.If) and python_source.text_of([node.test]) == "__name__ == '__main__'":
            statements += node.body
        else:
            statements.append(node)
    return [python_source.text_of([node]) for node in statements]


def lost_python_starts(before: str, after: str) -> list[str]:
    """Such as `unittest.main()`."""
    if "main(" not in before or not re.search("unittest|pytest", before):
        return []
    module = python_source.parse(after)
    if module is None or _python_starts(module):
        return []
    return _python_starts(python_source.parse(before))


def _python_starts(module: ast.Module | None) -> list[str]:
    statements = [node for node in (module.body if module else []) if not isinstance(node, ast.ClassDef)]
    calls = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Call)]
    names = [python_source.text_of([call.func]) for call in calls]
    return [f"{name}()" for name in names if _PYTHON_START.fullmatch(name) or name.endswith("TextTestRunner")]


def lost_javascript_starts(path: str, before: str, after: str) -> list[str]:
    """Such as uvu's `test.run()`, of a suite that still has tests."""
    code = definitions.without_comments(path, after)
    old = set(_JAVASCRIPT_START.findall(definitions.without_comments(path, before)))
    new = set(_JAVASCRIPT_START.findall(code))
    if new - old:  # They may be started under another name, as in a loop.
        return []
    lost = sorted(old - new)
    return [f"{name}.run()" for name in lost if re.search(rf"""(?m)^\s*{re.escape(name)}\(\s*["'`]""", code)]


def overwritten_python_tests(text: str) -> set[str]:
    """The tests whose name is bound again further on, so that the runner never sees their body."""
    module = python_source.parse(text)
    if module is None:
        return set()
    overwritten = _bound_again(module.body, "")
    methods = set()
    for node in module.body:
        if isinstance(node, ast.ClassDef):
            overwritten |= _bound_again(node.body, f"{node.name}::")
            methods |= {f"{node.name}.{name}" for name in map(_test_defined_by, node.body) if name}
        elif isinstance(node, ast.Assign):
            assigned = methods.intersection(map(ast.unparse, _replaced_by(node)))
            overwritten |= {name.replace(".", "::") for name in assigned}
    return overwritten


def _test_defined_by(node: ast.stmt) -> str | None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test"):
        return node.name
    return None


def _replaced_by(assignment: ast.Assign) -> list[ast.expr]:
    """`test = decorate(test)` replaces nothing."""
    value = ast.unparse(assignment.value)
    return [target for target in assignment.targets if ast.unparse(target) not in value]


def _bound_again(body: list[ast.stmt], prefix: str) -> set[str]:
    defined: set[str] = set()
    again = set()
    for node in body:
        name = _test_defined_by(node)
        if isinstance(node, ast.Assign):
            again |= defined.intersection(map(ast.unparse, _replaced_by(node)))
        elif name in defined:
            again.add(name)
        elif name:
            defined.add(name)
    return {f"{prefix}{name}" for name in again}
