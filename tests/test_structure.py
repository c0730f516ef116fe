"""Rules of docs/architecture.md that ruff and import-linter cannot state."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "mcp_server"


def modules_with(pattern):
    found = (path for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text()))
    return {path.relative_to(SOURCE).as_posix() for path in found}


def test_only_vcs_runs_git():
    assert {name.partition("/")[0] for name in modules_with(r"""\bgit\(|[\[(]\s*"git",\s*"-""")} == {"vcs"}


def test_only_entry_points_read_the_environment():
    readers = {name for name in modules_with(r"os\.(environ|getenv)") if not name.startswith("cli/")}
    assert readers == {
        "catalog/opening.py",
        "vcs/run.py",  # It only passes the environment on to git.
        "activities/environments/driver.py",
        "activities/starting/python_startup/moorage_pytest.py",
        "activities/starting/python_startup/sitecustomize.py",
    }


def test_each_of_the_hosts_tables_has_one_writer():
    for table in ("sessions", "activities", "workspaces", "projects", "runs", "approvals", "operations"):
        writes = rf"""(UPDATE|INTO|DELETE FROM) {table}\b|\.(update|insert)\(\s*"{table}\""""
        assert len(modules_with(writes)) == 1, table


@pytest.fixture(scope="module")
def nodes():
    """Each node of the source's syntax trees, with the name of its file."""
    placed = []
    for path in SOURCE.rglob("*.py"):
        name = path.relative_to(SOURCE).as_posix()
        placed += [(name, node) for node in ast.walk(ast.parse(path.read_text()))]
    return placed


def is_a_choice_used_as_a_statement(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.IfExp | ast.BoolOp)


def is_multiplied_by_a_boolean(node):
    """Without types, any operand but a plain count could be one. So a sequence is repeated only by a count."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    for one, other in ((node.left, node.right), (node.right, node.left)):
        if is_boolean(other) or (is_written_sequence(one) and not is_count(other)):
            return True
    return False


def is_boolean(node):
    if isinstance(node, ast.Call):
        return ast.unparse(node.func) in ("bool", "any", "all", "isinstance")
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return isinstance(node, ast.Compare | ast.BoolOp)


def is_written_sequence(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.List | ast.Tuple | ast.JoinedStr)


def is_count(node):
    """A number, a constant, `len()`, `.count()`, a name that ends in `count`, or a sum of those."""
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Add | ast.Sub | ast.FloorDiv | ast.Mod)
    name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
    return name.isdigit() or name.isupper() or name in ("len", "max", "min") or name.endswith("count")


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        (is_a_choice_used_as_a_statement, "a() if b else c()"),
        (is_a_choice_used_as_a_statement, "b and a()"),
        (is_multiplied_by_a_boolean, "more * bool(more)"),
        (is_multiplied_by_a_boolean, "['--force'] * args.force"),
    ],
)
def test_the_rules_of_plain_code_notice_their_examples(rule, code):
    assert any(rule(node) for node in ast.walk(ast.parse(code)))


@pytest.mark.parametrize("rule", [is_a_choice_used_as_a_statement, is_multiplied_by_a_boolean])
def test_the_source_is_plain(nodes, rule):
    places = [f"{name}:{node.lineno}" for name, node in nodes if rule(node)]
    assert not places, "\n".join(places)


def canonical(requirement):
    name = re.match(r"[\w.-]+", requirement)[0]
    return re.sub(r"[-_.]+", "-", name).lower()


def test_the_declared_dependencies_are_the_imported_ones(nodes):
    modules = set()
    for _, node in nodes:
        if isinstance(node, ast.Import):
            modules.update(alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            modules.add(node.module.partition(".")[0])
    modules -= {*sys.stdlib_module_names, "_typeshed", "mcp_server"}
    # An extra that is not installed is taken to have its module's name.
    distributions = packages_distributions()
    imported = {canonical(distributions.get(module, [module])[0]) for module in modules}
    project = tomllib.loads((SOURCE.parent / "pyproject.toml").read_text())["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["vectors"]]
    assert imported == set(map(canonical, declared))
