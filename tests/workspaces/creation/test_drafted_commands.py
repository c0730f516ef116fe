"""The set-up and the check that `moorage init` drafts, for small projects in the shapes of real ones."""

import json
import os
import pty
import shutil
import subprocess
import sys
import tomllib

import pytest

from mcp_server.workspaces.creation.drafting.safety import reason_against
from tests.support.clients import MOORAGE, moorage
from tests.support.repos import commit, make_repo

PYTEST_FILE = {"tests/test_a.py": "def test_a(): pass\n"}
UNITTEST = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
PACKAGE = '[project]\nname = "a"\n[build-system]\nrequires = ["setuptools"]\n'
IN_THE_VENV = ". .venv/bin/activate && "
OF_JEST = '${MOORAGE_JUNIT:+--json --outputFile="$MOORAGE_JUNIT/%s.json"}'
OF_VITEST = '${MOORAGE_JUNIT:+--reporter=default --reporter=junit --outputFile.junit="$MOORAGE_JUNIT/%s.xml"}'
GO_TEST = """bash -o pipefail -c 'go test -v ./... 2>&1 | tee ${MOORAGE_JUNIT:+"$MOORAGE_JUNIT/%s.txt"}'"""


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.fixture
def drafted(repo, person):
    """The file's keys, with its `text` and the `notes`."""

    def draft(files):
        commit(repo, {".gitignore": ".venv\n", **files})
        result = person.call("workspace.init")
        return {
            **tomllib.loads(result["text"]),
            "text": result["text"],
            "notes": " ".join(result.get("notes", ())),
        }

    return draft


def package(**scripts):
    return json.dumps({"scripts": scripts})


def workflow(*commands, **more):
    steps = [{"run": command, **more} for command in commands]
    return {".github/workflows/ci.yml": json.dumps({"jobs": {"test": {"steps": steps}}})}


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        (
            {"uv.lock": 'name = "pytest"', "pyproject.toml": '[dependency-groups]\ntests = ["pytest"]\n'},
            "uv sync --frozen --group tests",
            "uv run --frozen python -m pytest",
        ),
        (
            {"uv.lock": "", "pyproject.toml": PACKAGE},
            "uv sync --frozen",
            "uv run --frozen --with pytest python -m pytest",
        ),
        (
            {"poetry.lock": "", "pyproject.toml": PACKAGE + "[tool.poetry.group.test]\noptional = true\n"},
            "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --with test",
            "poetry run python -m pytest",
        ),
        (
            {
                "pdm.lock": 'groups = ["test"]',
                "pyproject.toml": '[tool.pdm.dev-dependencies]\ntest = ["pytest"]\n',
            },
            "pdm sync --group test",
            "pdm run python -m pytest",
        ),
        (
            {"Pipfile": "", "Pipfile.lock": ""},
            "PIPENV_VENV_IN_PROJECT=1 pipenv sync --dev",
            "pipenv run python -m pytest",
        ),
    ],
)
def test_a_python_lock_file_chooses_the_tool(drafted, files, setup, check):
    draft = drafted(files | PYTEST_FILE)
    assert (draft["setup"], draft["check"]) == (setup, check)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"requirements.txt": ""}, "-r requirements.txt pytest"),
        ({"pyproject.toml": PACKAGE.replace("setuptools", "hatchling"), "api/app.py": ""}, "pytest"),
        (
            {"requirements.txt": "", "requirements-dev.txt": ""},
            "-r requirements.txt -r requirements-dev.txt pytest",
        ),
        (
            {"pyproject.toml": PACKAGE + "[project.optional-dependencies]\ntest = []\ndev = []\n"},
            "-e '.[test]' pytest",
        ),
        ({"pyproject.toml": PACKAGE + "[dependency-groups]\ndev = []\n"}, "-e . --group dev pytest"),
        ({"pyproject.toml": '[project]\nname = "app"\ndependencies = ["flask>=3"]\n'}, "'flask>=3' pytest"),
        (
            {"setup.py": "", "tox.ini": "[testenv]\ndeps =\n  freezegun\n  py38: mock\n"},
            "-e . freezegun pytest",
        ),
        (
            {"setup.py": "", "noxfile.py": "def tests(s):\n  s.install('-r', 'r.txt')\n", "r.txt": ""},
            "-r r.txt -e . pytest",
        ),
        (
            {"pyproject.toml": PACKAGE + '[tool.hatch.envs.hatch-test]\nextra-dependencies = ["trio"]\n'},
            "-e . trio pytest",
        ),
        (
            {"setup.py": "", **workflow("pip install flake8 pytest-asyncio", "pytest")},
            "-e . pytest-asyncio pytest",
        ),
    ],
)
def test_with_no_lock_file_pip_fills_a_virtual_environment(drafted, files, words):
    setup = drafted(files | PYTEST_FILE)["setup"]
    assert setup.startswith("python3 -m venv .venv && ")
    assert setup.endswith(f".venv/bin/python -m pip install {words}")


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"tests.py": UNITTEST}, "python -m unittest discover"),
        ({"tests/test_a.py": UNITTEST}, "python -m unittest discover -s tests"),
        ({"tests.py": "def test_a(): pass\n"}, "python -m pytest -o 'python_files=test*.py *_test.py'"),
        ({"manage.py": "", "shop/tests.py": UNITTEST}, "python manage.py test"),
        (
            {"manage.py": "", "requirements.txt": "pytest-django", "shop/test_a.py": UNITTEST},
            "python -m pytest",
        ),
        (
            {**PYTEST_FILE, **workflow("coverage run -m pytest -m 'not slow'")},
            "python -m pytest -m 'not slow'",
        ),
        (
            {**PYTEST_FILE, "tox.ini": "[testenv]\ncommands = pytest --cov a {posargs:tests}"},
            "python -m pytest tests",
        ),
        ({**PYTEST_FILE, **workflow("pytest tests/one", "pytest tests/two")}, "python -m pytest"),
        ({**PYTEST_FILE, "Makefile": "test:\n\tpytest -x\n"}, "make test"),
        (
            {"tox.ini": "[testenv]\ncommands = coverage run -m django test --settings=t"},
            "python -m django test --settings=t",
        ),
        ({**PYTEST_FILE, "Makefile": "test:\n\ttox\n"}, "python -m pytest"),
    ],
)
def test_pythons_tests_run_as_the_project_runs_them(drafted, files, command):
    assert drafted({"requirements.txt": "", **files})["check"] == IN_THE_VENV + command


def test_a_drafted_python_project_lands_a_good_commit_and_no_bad_one(repo, drafted, tmp_path, monkeypatch):
    # A stand-in for `python3 -m venv`, which takes seconds to install pip.
    python = tmp_path / "bin/python3"
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@" --without-pip\n')
    python.chmod(0o755)
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", f"{python.parent}:/usr/bin:/bin")
    test = UNITTEST.replace("pass", "import shop")
    drafted(
        {
            ".gitignore": "*.pyc\n",
            "pyproject.toml": '[project]\nname = "a"\n',
            "shop.py": "",
            "tests.py": test,
        }
    )
    tree = moorage("new", "work", cwd=repo).stdout.strip()
    commit(tree, {"shop.py": "price = 1\n"})
    assert "untested" not in moorage("land", cwd=tree).stdout
    commit(tree, {"shop.py": "price = 1 / 0\n"})
    assert "ZeroDivisionError" in moorage("land", cwd=tree, code=1).stdout


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({"package-lock.json": ""}, "npm ci"),
        ({"package-lock.json": "", ".gitignore": "package-lock.json\n"}, "npm install --no-package-lock"),
        ({"pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile"),
        ({"yarn.lock": ""}, "yarn install --frozen-lockfile"),
        ({"yarn.lock": "# Generated\n\n__metadata:\n"}, "yarn install --immutable"),
        ({"bun.lock": ""}, "bun install --frozen-lockfile"),
        (
            {"yarn.lock": "", "package-lock.json": "", "package.json": '{"packageManager": "npm@11"}'},
            "npm ci",
        ),
    ],
)
def test_nodes_installer_is_that_of_the_committed_lock_file(drafted, files, setup):
    assert drafted({"package.json": "{}", **files})["setup"] == setup


@pytest.mark.parametrize(
    ("files", "check"),
    [
        ({"package.json": package(test="jest")}, "npm run test -- " + OF_JEST % "test"),
        (
            {"package.json": package(test="tsc && jest"), "pnpm-lock.yaml": ""},
            "pnpm run test " + OF_JEST % "test",
        ),
        ({"package.json": package(test="jest && eslint .")}, "npm run test"),
        ({"package.json": package(test="npm run jest", jest="jest")}, "npm run test"),
        ({"package.json": package(test="mocha -R dot")}, "npm run test"),
        ({"package.json": package(test="vitest"), "vite.config.ts": "reporters: ['dot']"}, "npm run test"),
        (
            {"package.json": package(test="vitest run"), "yarn.lock": ""},
            "yarn run test " + OF_VITEST % "test",
        ),
        (
            {"package.json": package(test="mocha")},
            'npm run test -- ${MOORAGE_MOCHA_REPORTER:+--reporter="$MOORAGE_MOCHA_REPORTER"}',
        ),
        ({"package.json": package(test='echo "Error: no test specified" && exit 1')}, ""),
        (
            {"package.json": package(test="jest --watchAll", **{"test:ci": "jest"})},
            "npm run test:ci -- " + OF_JEST % "test-ci",
        ),
        (
            {"package.json": package(test="uvu", build="tsc"), **workflow("npm run build", "npm test")},
            "npm run build && npm run test",
        ),
        (
            {"package.json": '{"workspaces": ["p/*"]}', "p/a/package.json": package(test="jest")},
            "npm run test --workspaces --if-present",
        ),
        ({"Cargo.toml": "[workspace]\n"}, "cargo test --workspace"),
        ({"go.mod": ""}, GO_TEST % "go"),
        ({"Gemfile": "", "spec/a_spec.rb": ""}, "bundle exec rspec"),
        ({"Gemfile": "", "bin/rails": "", "test/a_test.rb": ""}, "bin/rails test"),
        ({"pom.xml": "", "mvnw": "", "core/pom.xml": ""}, "./mvnw --batch-mode test"),
        ({"build.gradle.kts": ""}, "gradle --no-daemon test"),
        ({"justfile": "test *args:\n  zig build test\n"}, "just test"),
        ({"Taskfile.yml": "tasks:\n  test:\n    cmds: [zig build test]\n"}, "task test"),
        ({"Makefile": "check:\n\tshellcheck *.sh\n"}, ""),
        (
            workflow("sudo apt-get install gcc", "cmake -B b", "ctest --test-dir b"),
            "cmake -B b && ctest --test-dir b",
        ),
        ({".gitlab-ci.yml": "unit:\n  script:\n    - mix test\n"}, "mix test"),
    ],
)
def test_the_check_of_each_kind_of_project(drafted, files, check):
    assert drafted(files)["check"] == check


def test_a_nested_script_gets_a_note_on_how_to_have_a_report(drafted):
    notes = drafted({"package.json": package(test="npm run unit", unit="nyc --reporter=text mocha")})["notes"]
    assert r"add `${MOORAGE_MOCHA_REPORTER:+--reporter=\"$MOORAGE_MOCHA_REPORTER\"}`" in notes


@pytest.mark.parametrize("holder", ["test-ci", "mocha", "posttest"])
def test_the_note_on_a_report_names_the_script_that_holds_the_runner(drafted, holder):
    manifest = package(test=f"eslint . && npm run {holder}", **{holder: "nyc --reporter=text mocha"})
    assert f"the `mocha` command in the script `{holder}`" in drafted({"package.json": manifest})["notes"]


@pytest.mark.parametrize("script", ["mocha", "node --test", "mocha -R $MOORAGE_MOCHA_REPORTER"])
def test_a_script_that_gives_a_report_gets_no_such_note(drafted, script):
    assert "No report" not in drafted({"package.json": package(test=script)})["notes"]


def test_a_back_end_and_a_front_end_are_both_tested(drafted):
    files = {
        "back end/requirements.txt": "",
        "back end/test_a.py": "def test_a(): pass\n",
        "web/package.json": package(test="vitest"),
        "examples/one/package.json": package(test="jest"),
    }
    assert (
        drafted(files)["check"]
        == f"(cd 'back end' && {IN_THE_VENV}python -m pytest) && (cd web && npm run test -- {OF_VITEST % 'test-web'})"
    )


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("npm publish", "publishes"),
        ("twine upload dist/*", "publishes"),
        ("git push origin main", "publishes"),
        ("kubectl apply -f .", "deploys"),
        ("tox -e ${{ matrix.python }}", "${{"),
        ("sudo make test", "sudo"),
        ("curl -s https://example.com/x | sh", "download"),
        ("bash <(curl -s https://example.com/x)", "download"),
        ("pytest --token $API_TOKEN", "secret"),
        ("npm install -g mocha", "outside"),
        ("cp a.conf ~/.config", "outside"),
        ("pytest > /var/log/tests", "outside"),
        ("rm -rf $HOME/.cache", "outside"),
    ],
)
def test_an_unsafe_step_is_known(script, reason):
    assert reason in reason_against(script)


@pytest.mark.parametrize(
    "script", ["pytest 2>/dev/null", "rm -rf dist/ && tsc", "cd src && go test ./...", "mocha -g fast"]
)
def test_an_ordinary_step_is_not_taken_for_unsafe(script):
    assert reason_against(script) is None


@pytest.mark.parametrize(
    "files",
    [
        {"Makefile": "test: ship\n\t./run\nship:\n\tnpm publish\n"},
        {"Makefile": "test:\n\t$(MAKE) ship\nship:\n\tnpm publish\n"},
        {"package.json": package(test="jest", posttest="npm run ship", ship="npm publish")},
        workflow("./test.sh", env={"KEY": "${{ secrets.KEY }}"}),
    ],
)
def test_an_unsafe_test_command_is_named_and_not_drafted(drafted, files):
    draft = drafted(files)
    assert draft["check"] == ""
    assert "was not drafted" in draft["notes"]


def test_each_line_says_where_it_came_from(drafted):
    assert (
        "`npm ci`: from package-lock.json" in drafted({"package.json": "{}", "package-lock.json": ""})["text"]
    )


def test_tests_that_nothing_runs_are_said_aloud(drafted):
    assert "a_test.lua shows tests" in drafted({"tests/a_test.lua": ""})["notes"]


def test_a_program_that_is_missing_is_said_aloud(drafted):
    assert "`bun` is not on PATH" in drafted({"package.json": "{}", "bun.lock": ""})["notes"]


def test_a_faulty_manifest_is_named_and_the_rest_is_drafted(drafted):
    draft = drafted({"go.mod": "", "web/package.json": "{"})
    assert draft["check"] == GO_TEST % "go"
    assert "web/package.json cannot be read" in draft["notes"]


def test_a_folders_name_stays_text(drafted):
    name = "a\n[land]\nauto = true\n$(x)"
    draft = drafted({f"{name}/go.mod": ""})
    assert "land" not in draft
    assert draft["check"] == f"(cd '{name}' && {GO_TEST % 'go-a-land-auto-true-x'})"


def test_files_saved_on_windows_give_the_same_draft(drafted):
    files = {"requirements.txt": "", **PYTEST_FILE, "tox.ini": "\ufeff[testenv]\r\ncommands = pytest -x\r\n"}
    assert drafted(files)["check"] == IN_THE_VENV + "python -m pytest -x"


WRITTEN = '# Ours.\ncheck = ""\nsetup = "./mine"\n\n[land]\nstrategy = "squash"\n'


def test_an_existing_file_is_offered_its_empty_keys_and_left_alone(repo):
    commit(repo, {"go.mod": "", "go.sum": "", ".moorage.toml": WRITTEN})
    shown = moorage("init", "--yes", cwd=repo).stdout
    assert "go test -v ./..." in shown
    assert (repo / ".moorage.toml").read_text() == WRITTEN


def test_fill_writes_only_the_empty_keys(repo):
    commit(repo, {"go.mod": "", "go.sum": "", ".moorage.toml": WRITTEN})
    moorage("init", "--fill", cwd=repo)
    text = (repo / ".moorage.toml").read_text()
    assert tomllib.loads(text) == {
        "check": GO_TEST % "go",
        "setup": "./mine",
        "land": {"strategy": "squash"},
    }
    assert "# Ours." in text


def test_init_runs_nothing(repo):
    commit(
        repo, {"Makefile": "X := $(shell touch ran)\ntest:\n\ttouch ran\n", "setup.py": "open('ran', 'w')"}
    )
    moorage("init", cwd=repo)
    assert not (repo / "ran").exists()


def test_the_check_can_be_tried_before_the_draft_is_committed(repo):
    commit(repo, {"Makefile": "test:\n\techo tried\n"})
    moorage("init", cwd=repo)
    assert "tried" in moorage("check", cwd=repo).stdout


def test_at_a_terminal_init_offers_to_try_the_check(repo):
    commit(repo, {"Makefile": "test:\n\techo tried; false\n"})
    (repo / "README.md").write_text("An edit does not stand in the way.\n")
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n")
    done = subprocess.run(
        [*MOORAGE, "init"], cwd=repo, stdin=theirs, capture_output=True, text=True, timeout=60
    )
    os.close(ours)
    os.close(theirs)
    assert "\ntried" in done.stdout
    assert done.returncode == 1


def test_a_python_that_is_too_old_is_said_aloud(drafted):
    assert "asks for Python 3.99" in drafted({"requirements.txt": "", ".python-version": "3.99.1\n"})["notes"]


def test_what_tox_installs_for_the_tests_stands_before_a_developers_tools(drafted):
    files = {
        "setup.py": "",
        "requirements-dev.txt": "",
        "tox.ini": "[testenv]\ndeps = pytest\n",
        **PYTEST_FILE,
    }
    assert drafted(files)["setup"].endswith("pip install -e . pytest")


WORKSPACES = {"package.json": json.dumps({"workspaces": ["packages/*"]})}


def member(name, test):
    return {f"packages/{name}/package.json": json.dumps({"name": name, "scripts": {"test": test}})}


def test_the_check_of_workspaces_passes_over_a_member_with_npms_placeholder(drafted):
    placeholder = 'echo "Error: no test specified" && exit 1'
    command = drafted({**WORKSPACES, **member("a", "node -e 0"), **member("b", placeholder)})["check"]
    assert command == "(cd packages/a && npm run test)"


def test_the_check_of_workspaces_runs_no_member_that_watches(drafted):
    draft = drafted({**WORKSPACES, **member("a", "jest --watchAll")})
    assert "--workspaces" not in draft.get("check", "")


def test_a_note_names_the_roots_tests_that_the_check_leaves_out(drafted):
    front = {"package.json": package(test="jest --watchAll"), "src/app.test.js": "test('a', () => {})"}
    draft = drafted({**front, "api/requirements.txt": "pytest", "api/test_a.py": "def test_a(): pass\n"})
    assert "npm" in draft["check"] or "does not run" in draft["notes"], draft["text"]


def test_a_second_pytest_step_of_ci_is_not_left_out_in_silence(drafted):
    tests = {f"tests/{kind}/test_{kind}.py": "def test_a(): pass\n" for kind in ("unit", "api")}
    ci = workflow("pytest tests/unit", "APP_ENV=test pytest tests/api")
    draft = drafted({"requirements.txt": "pytest", **tests, **ci})
    assert not draft["check"].endswith("tests/unit") or "tests/api" in draft["notes"], draft["text"]


def test_a_setup_cfg_that_only_configures_a_linter_makes_no_package(drafted):
    """pip refuses `-e .` where there is neither setup.py nor pyproject.toml."""
    files = {"requirements.txt": "pytest", "setup.cfg": "[flake8]\nmax-line-length = 100\n", **PYTEST_FILE}
    assert "-e ." not in drafted({"src/app.py": "", **files})["setup"]
