"""Finding the tests that a file defines: in Python by its syntax, and in other languages by a modest reading."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from mcp_server.workspaces.checking import python_source
from mcp_server.workspaces.checking.python_source import Function


@dataclass(frozen=True, eq=False)
class Definition:
    path: str
    scope: tuple[str, ...]
    """The classes or groups around it."""
    name: str
    body: tuple[str, ...]
    """Its tokens, which are the same however it is laid out."""
    cases: tuple[str, ...] = ()
    """The tokens of what gives it parameters."""
    skip_count: int = 0
    """The marks that skip it or expect it to fail."""
    returns_at_once: bool = False
    """Whether its first statement is a `return` that runs nothing."""

    @property
    def id(self) -> str:
        return "::".join((self.path, *self.scope, self.name))


_STRING = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|`(?:\\.|[^`\\])*+`"""
_REGEX = r"(?<=[(,=:]) ?/(?![/*])(?:\\.|[^/\\\n])++/"
_TOKEN = re.compile(rf"{_STRING}|\w+|=>|\S")
_BRACKET = re.compile(rf"{_STRING}|{_REGEX}|[(){{}}]")
_SLASH_COMMENT = re.compile(rf"({_STRING}|{_REGEX})|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_HASH_COMMENT = re.compile(rf"({_STRING})|(?<!\S)#[^\n]*")
_STYLE = frozenset((";", ",", "function", "=>", "var", "let", "const"))
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?")
_RETURN = r"\s*return(?: +(?:None|[Tt]rue|null|nil|undefined|0|Ok\(\(\)\)|done\(\)))?[ \t]*(?:[;}\n]|\Z)"
_BARE_RETURN = re.compile(_RETURN)
_JAVASCRIPT_RETURN = re.compile(
    r"\s*,\s*(?:\{[^{}]*\}\s*,\s*)?(?:async\s*)?"
    rf"(?:function[\w ]*\([^()]*\)|(?:\([^()]*\)|\w+)\s*=>)\s*\{{{_RETURN}"
)


def is_javascript(path: str) -> bool:
    return bool(_JAVASCRIPT.fullmatch(PurePosixPath(path).suffix))


def without_comments(path: str, text: str) -> str:
    suffix = PurePosixPath(path).suffix
    if is_javascript(path) or suffix in (".go", ".rs", ".java", ".kt", ".kts", ".gradle", ".jsonc"):
        return _SLASH_COMMENT.sub(r"\1", text)
    return _HASH_COMMENT.sub(r"\1", text)


def tokens(text: str) -> tuple[str, ...]:
    return tuple(token.replace('"', "'") for token in _TOKEN.findall(text) if token not in _STYLE)


def _end_of_bracket(text: str, start: int) -> int:
    """Just after the bracket that closes the one at `start`."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(bracket[0], 0)
        if depth == 0:
            return bracket.end()
    return len(text)


_PYTHON_SKIP = re.compile(
    r"\b(?:mark\.(?:skip|skipif|xfail)|expectedFailure|SkipTest)\b"
    r"|\b(?:pytest\.(?:skip|xfail|importorskip)|skipTest|skipIf|skipUnless|unittest\.skip)\("
    r"|^(?:unittest\.)?skip\b|^__test__ = False",
    re.MULTILINE,
)


def _python(path: str, text: str) -> Iterator[Definition]:
    module = python_source.parse(text)
    if module is None:
        yield from _indented(path, text, _PYTHON_TEST, _PYTHON_SKIP)
        return
    if ">>>" in text:
        yield from _doctests(path, module)
    if "def test" in text:
        python_source.strip(module)
        yield from _python_tests(path, module.body, (), [], python_source.bindings(module.body))


def _doctests(path: str, module: ast.Module) -> Iterator[Definition]:
    for node in ast.walk(module):
        if isinstance(node, Function | ast.ClassDef | ast.Module):
            _, prompt, examples = (ast.get_docstring(node) or "").partition(">>>")
            if prompt:
                name = getattr(node, "name", PurePosixPath(path.removesuffix("/__init__.py")).stem)
                code = "\n".join(re.findall(r">>>.*(?:\n.+)*", prompt + examples))
                yield Definition(path, (), name, tokens(code), skip_count=code.count("+SKIP"))


def _python_tests(
    path: str,
    statements: list[ast.stmt],
    scope: tuple[str, ...],
    decorators: list[ast.expr],
    bound: dict[str, list[ast.stmt]],
) -> Iterator[Definition]:
    """`decorators` are those of the classes around the statements."""
    loose = [statement for statement in statements if not isinstance(statement, Function | ast.ClassDef)]
    loose_lines = python_source.text_of(loose).splitlines()
    # A mark that is only given a name, or put on one case, skips no test by standing there.
    general = [
        line for line in loose_lines if not re.match(r"(?!pytestmark)[A-Za-z]\w* = (?!pytest\.imp)", line)
    ]
    shared_count = len(_PYTHON_SKIP.findall("\n".join(general)))
    # Of two definitions of one name, Python keeps the last.
    kept = {node.name: node for node in statements if isinstance(node, Function | ast.ClassDef)}
    for node in kept.values():
        if isinstance(node, ast.ClassDef):
            around = [*decorators, *node.decorator_list]
            for inner in _python_tests(path, node.body, (*scope, node.name), around, bound):
                yield replace(inner, skip_count=inner.skip_count + shared_count)
        elif node.name.startswith("test"):
            marks = [*decorators, *node.decorator_list]
            givers = [mark for mark in marks if re.search("param|expand", python_source.text_of([mark]))]
            others = [mark for mark in marks if mark not in givers]
            cases = python_source.text_of(python_source.with_what_they_use(givers, bound))
            body = python_source.text_of(node.body)
            marks_text = python_source.text_of(python_source.with_what_they_use(others, bound))
            skip_count = shared_count + len(_PYTHON_SKIP.findall(f"{marks_text}\n{body}"))
            if "fixture" not in python_source.text_of(others).replace("usefixtures", ""):
                returns = bool(_BARE_RETURN.match(body))
                yield Definition(path, scope, node.name, tokens(body), tokens(cases), skip_count, returns)


_PYTHON_TEST = re.compile(r"(?m)^(?P<indent>[ \t]*)(?:async )?def (?P<name>test\w*)")
_RUBY_TEST = re.compile(
    r"""(?m)^(?P<indent>[ \t]*)(?:def (?P<name>test_\w*)|x?(?:it|test|specify|scenario)[ (]+(["'])(?P<title>.*?)\3)"""
)
_RUBY_SKIP = re.compile(r"(?m)^\s*(?:skip|pending|xit|xspecify|xscenario)\b|\bskip: |, :skip\b")


def _indented(path: str, text: str, opening: re.Pattern[str], skip: re.Pattern[str]) -> Iterator[Definition]:
    """Tests whose bodies are the lines that are indented further."""
    text = without_comments(path, text)
    for match in opening.finditer(text):
        block = re.compile(rf".*(?:\n(?:{match['indent']}[ \t].*|(?=\n)))*").match(text, match.end())
        body = block[0] if block else ""
        name = match["name"] or match["title"]
        skip_count = len(skip.findall(match[0] + body))
        returns = bool(_BARE_RETURN.match(body.partition("\n")[2]))
        yield Definition(path, (), name, tokens(body), (), skip_count, returns)


_JAVASCRIPT_CALL = re.compile(
    r"(?<![\w.$])(?:t\.)?(?P<prefix>[xf]?)(?P<kind>it|test|specify|describe|context|suite)(?P<how>(?:\.\w+)*)\s*\("
)
_TITLE = re.compile(rf"\(\s*({_STRING})")
_JAVASCRIPT_SKIP = re.compile(r"\b(?:this|t|ctx|context)\.(?:skip|todo)\(|\{\s*(?:skip|todo)\s*:(?!\s*false)")


class _Call(NamedTuple):
    title: str
    is_group: bool
    is_skipped: bool
    is_only: bool
    cases: str
    body: str
    start: int
    end: int


def _javascript_calls(text: str) -> Iterator[_Call]:
    for match in _JAVASCRIPT_CALL.finditer(text):
        how = set(match["how"].split("."))
        start = match.end() - 1
        cases = ""
        if how & {"each", "for", "skipIf", "runIf"}:
            start = _end_of_bracket(text, start)
            cases = text[match.end() : start]
        title = _TITLE.match(text, start)
        if title is None:
            continue
        end = _end_of_bracket(text, start)
        skips = how & {"skip", "todo", "fails", "failing", "fixme", "skipIf", "runIf"}
        yield _Call(
            title=re.sub(r"\\(.)", r"\1", title[1][1:-1]).strip(),
            is_group=match["kind"] in ("describe", "context", "suite") or "describe" in how,
            is_skipped=match["prefix"] == "x" or bool(skips),
            is_only=match["prefix"] == "f" or "only" in how,
            cases=cases,
            body=text[title.end() : end],
            start=match.start(),
            end=end,
        )


def _javascript(path: str, text: str) -> Iterator[Definition]:
    calls = list(_javascript_calls(without_comments(path, text)))
    has_only = any(call.is_only for call in calls)
    around: list[_Call] = []
    for call in calls:
        around = [*(outer for outer in around if outer.end > call.start), call]
        if call.is_group:
            continue
        skip_count = sum(outer.is_skipped for outer in around) + len(_JAVASCRIPT_SKIP.findall(call.body))
        if has_only and not any(outer.is_only for outer in around):
            skip_count += 1
        scope = tuple(outer.title for outer in around[:-1])
        returns = bool(_JAVASCRIPT_RETURN.match(call.body))
        yield Definition(path, scope, call.title, tokens(call.body), tokens(call.cases), skip_count, returns)


_ANNOTATED = re.compile(
    r"@(?:Test|ParameterizedTest|RepeatedTest)\b[\s\S]{0,2000}?\b(?:void|fun) `?(?P<name>[\w ]+)`?\([^{]*\{"
)
_BRACED = {
    # A suffix: a test's opening, up to its brace, and what skips it.
    ".go": (
        re.compile(r"(?m)^func (?:\(.*?\) )?(?P<name>(?:Test|Example|Fuzz)\w*)\(.*?\{"),
        r"\.Skip(?:f|Now)?\(",
    ),
    ".rs": (re.compile(r"#\[(?:\w+::)?(?:rs)?test\b[^{]*?\bfn (?P<name>\w+)[^{]*\{"), r"#\[ignore\b"),
    ".java": (_ANNOTATED, r"@(?:Disabled|Ignore)"),
    ".kt": (_ANNOTATED, r"@(?:Disabled|Ignore)"),
}


def _braced(path: str, text: str, opening: re.Pattern[str], skip: str) -> Iterator[Definition]:
    text = without_comments(path, text)
    last_end = 0
    for match in opening.finditer(text):
        end = _end_of_bracket(text, match.end() - 1)
        # A mark may stand above the one that makes it a test.
        start = max(last_end, text.rfind("}\n", 0, match.start()))
        skip_count = len(re.findall(skip, text[start:end]))
        body = text[match.end() : end]
        returns = bool(_BARE_RETURN.match(body))
        yield Definition(path, (), match["name"], tokens(body), (), skip_count, returns)
        last_end = end


def in_file(path: str, text: str) -> list[Definition]:
    suffix = PurePosixPath(path).suffix
    if suffix == ".py":
        return list(_python(path, text))
    if suffix == ".rb":
        return list(_indented(path, text, _RUBY_TEST, _RUBY_SKIP))
    if suffix in _BRACED:
        return list(_braced(path, text, *_BRACED[suffix]))
    if is_javascript(path):
        return list(_javascript(path, text))
    return []
