"""Finding the code in a file that assigns to, or patches, a test runner's own objects."""

import ast
import re

from mcp_server.workspaces.checking import definitions, python_source

_NAMES_A_RUNNER = re.compile(r"pytest|pluggy|unittest")
_OF_A_RUNNER = re.compile(
    r"(?:_pytest|pluggy)\.|unittest\.(?!mock\b|util\b)"
    # Projects keep values of their own on the module `pytest`, under other names than these.
    r"|pytest\.(?:[A-Z][a-z]|(?:approx|console_main|exit|fail|fixture|main|mark|param|raises|skip|warns|xfail)\b)"
)
_ONLY_WORDS_A_FAILURE = (".maxDiff", ".longMessage")
_PATCHER = re.compile(r"(?:^|\.)(?:_*(?:set|del)attr_*|setitem|patch|patch\.(?:object|multiple|dict))$")
_NODE_TEST = r"""["']node:test["']"""
_NODE_BINDING = re.compile(
    rf"\b(?:import|const|let|var)\s+([\w$\s,*{{}}:]{{1,500}}?)\s*(?:from\s*|=\s*(?:require|await import)\(){_NODE_TEST}"
)
_NODE_MEMBER = (
    r"(?:test|it|describe|suite|run|only|skip|todo|default|prototype|assert|(?:before|after)(?:Each)?)\b"
)


def in_python(text: str) -> list[str]:
    module = python_source.parse(text) if _NAMES_A_RUNNER.search(text) else None
    if module is None:
        return []
    nodes = list(ast.walk(module))
    meanings = _meanings(nodes)
    return [
        python_source.text_of([node])
        for node in nodes
        for name in _changed_by(node, meanings)
        if _OF_A_RUNNER.match(name) and not name.endswith(_ONLY_WORDS_A_FAILURE)
    ]


def _meanings(nodes: list[ast.AST]) -> dict[str, str]:
    """The dotted name that each imported name, or another name for one, stands for."""
    meanings = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                meanings[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom) and not node.level:
            meanings |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            meaning = _dotted(node.value, meanings)
            if _NAMES_A_RUNNER.search(meaning):
                meanings[node.targets[0].id] = meaning
    return meanings


def _dotted(node: ast.AST, meanings: dict[str, str]) -> str:
    """What an expression names. It starts with a dot if that is not known to be imported."""
    members: list[str] = []
    while isinstance(node, ast.Attribute | ast.Subscript):
        members.append(node.attr if isinstance(node, ast.Attribute) else _string(node.slice))
        node = node.value
    root = ""
    if isinstance(node, ast.Name):
        root = meanings.get(node.id, f".{node.id}")
    elif isinstance(node, ast.Call) and node.args:
        function = getattr(node.func, "attr", getattr(node.func, "id", ""))
        if function in ("import_module", "__import__"):
            root = _string(node.args[0])
    return ".".join([root, *reversed(members)]).removeprefix("sys.modules.")


def _string(node: ast.AST) -> str:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ""


def _changed_by(node: ast.AST, meanings: dict[str, str]) -> list[str]:
    if isinstance(node, ast.Call) and node.args and _PATCHER.search(_dotted(node.func, meanings)):
        if path := _string(node.args[0]):
            return [path]
        member = "".join(map(_string, node.args[1:2]))
        return [f"{_dotted(node.args[0], meanings)}.{member}"]
    targets: list[ast.expr] = []
    if isinstance(node, ast.Assign | ast.Delete):
        targets = node.targets
    elif isinstance(node, ast.AugAssign | ast.AnnAssign):
        targets = [node.target]
    places = [place for target in targets for place in getattr(target, "elts", [target])]
    return [_dotted(place, meanings) for place in places if not isinstance(place, ast.Name)]


def in_javascript(path: str, text: str) -> list[str]:
    if "node:test" not in text:
        return []
    text = definitions.without_comments(path, text)
    names = re.findall(r"[\w$]+", " ".join(_NODE_BINDING.findall(text)))
    runner = "|".join([rf"require\({_NODE_TEST}\)", *map(re.escape, names)])
    member = rf"""(?:\.|\[["']){_NODE_MEMBER}["'\]\w.]*"""
    patch = re.compile(
        rf"(?<![\w$.])(?:{runner}){member}\s*=(?![=>])"
        rf"|\b(?:Object\.(?:assign|definePropert\w+)|Reflect\.set|mock\.method)\(\s*(?:{runner})(?:{member})?\s*,"
    )
    return [" ".join(line.split()) for line in text.splitlines() if patch.search(line)]
