"""A draft of `moorage init` loses nothing, leaks nothing, and leaves out no test in silence."""

import json
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest

from mcp_server.base.errors import MoorageError
from tests.support.repos import commit
from tests.workspaces.creation.test_drafted_commands import PACKAGE, UNITTEST
from tests.workspaces.creation.test_drafted_services import (
    MANAGE,
    POSTGRES,
    draft,  # noqa: F401
    has_compose,  # noqa: F401
    needs_compose,
    no_addresses_in_the_shell,  # noqa: F401
    package,
)

# ruff: noqa: F811

REMOTE_URL = "DATABASE_URL=postgresql://app@db.example.invalid:5432/shop\n"


def workflow(**jobs):
    steps = {name: {"steps": [{"run": command} for command in commands]} for name, commands in jobs.items()}
    return {".github/workflows/ci.yml": json.dumps({"jobs": steps})}


# A loss.


@needs_compose
@pytest.mark.parametrize("target", ["/backups", "/docker-entrypoint-initdb.d"])
def test_dumps_that_a_database_mounts_are_not_data_for_a_reset_to_delete(draft, repo, target):
    (repo / ".git/info").mkdir(exist_ok=True)
    (repo / ".git/info/exclude").write_text("dumps/\n")
    (repo / "dumps").mkdir()
    (repo / "dumps/shop.sql").write_text("the only copy")
    mounts = f"    volumes: ['./data:/var/lib/postgresql/data', './dumps:{target}']\n"
    assert draft({"compose.yaml": POSTGRES + mounts}).services["db"]["data"] == ["data"]


@needs_compose
def test_no_database_is_drafted_on_a_volume_that_is_a_folder_outside_the_checkout(draft):
    volume = "volumes:\n  pg:\n    driver_opts: {type: none, o: bind, device: /srv/shop/pg}\n"
    drafted = draft({"compose.yaml": f"{POSTGRES}    volumes: ['pg:/var/lib/postgresql/data']\n{volume}"})
    assert "db" not in drafted.services


def test_a_reset_keeps_a_database_file_that_another_program_has_open(draft, repo, request):
    settings = "DATABASES = {'ENGINE': 'django.db.backends.sqlite3', 'NAME': BASE_DIR / 'db.sqlite3'}"
    drafted = draft({**MANAGE, "shop/settings.py": settings}, {"db.sqlite3": "rows"})
    assert drafted.services["migrate"]["data"] == ["db.sqlite3"]
    with (repo / "db.sqlite3").open("a") as file:
        own_server = subprocess.Popen(["sleep", "60"], cwd=repo, stdout=file)
    try:
        with suppress(MoorageError):
            request.getfixturevalue("person").call("activity.down", reset=True)
        assert (repo / "db.sqlite3").exists()
    finally:
        own_server.kill()
        own_server.wait()


# A leak.


def test_no_migration_is_drafted_when_the_env_file_beside_the_settings_names_a_shared_database(draft):
    """That is where django-environ's `read_env()` looks, and `copy` takes it to each worktree."""
    settings = "environ.Env.read_env()\nDATABASES = {'default': env.db(default='sqlite:///db.sqlite3')}"
    drafted = draft({**MANAGE, "shop/settings.py": settings}, {"shop/.env": REMOTE_URL})
    assert "shop/.env" in "".join(drafted["copy"])
    assert "migrate" not in drafted.services


def test_no_migration_is_drafted_when_env_holds_the_absolute_path_of_the_primarys_sqlite(draft, repo):
    settings = "DATABASES = {'ENGINE': 'django.db.backends.sqlite3', 'NAME': os.environ['DATABASE_PATH']}"
    drafted = draft({**MANAGE, "shop/settings.py": settings}, {".env": f"DATABASE_PATH={repo}/db.sqlite3\n"})
    assert "migrate" not in drafted.services


@pytest.mark.parametrize(
    "scripts", [{"dev": "prisma db push && next dev"}, {"predev": "prisma migrate deploy", "dev": "next dev"}]
)
def test_a_script_that_migrates_a_shared_database_is_left_out_as_a_procfiles_line_is(draft, scripts):
    files = {"package.json": package(scripts), "prisma/schema.prisma": 'provider = "postgresql"'}
    drafted = draft(files, {".env": REMOTE_URL})
    assert "npm run dev" not in drafted.commands.values() or "migration" in drafted.notes


def test_a_redis_password_with_no_colon_before_it_is_not_drafted(draft):
    """`redis-cli -u` reads `redis://PASSWORD@host`."""
    files = {"Procfile": "redis: redis-server --port 6379\nweb: node server.js\n"}
    drafted = draft(files, {".env": "REDIS_URL=redis://Xk29fLq7Zp4w81Tb@localhost:6379/0\n"})
    assert "Xk29fLq7Zp4w81Tb" not in drafted.text


def test_a_key_in_an_uncommitted_edit_of_the_procfile_is_not_drafted(repo, person):
    commit(repo, {"Procfile": "web: node server.js\n"})
    (repo / "Procfile").write_text("web: STRIPE_SECRET_KEY=Xk29fLq7Zp4w81TbXk29 node server.js\n")
    person.call("workspace.init")
    assert "Xk29fLq7Zp4w81TbXk29" not in (repo / ".moorage.toml").read_text()


# A check that passes with only some of the tests.


def test_the_drafted_unittest_command_runs_the_tests_of_a_folder_that_is_no_package(draft, repo):
    failing = UNITTEST.replace("pass", "self.fail()")
    files = {"requirements.txt": "", "tests/test_a.py": UNITTEST, "tests/api/test_b.py": failing}
    command = draft(files)["check"].rpartition("&& python ")[2]
    ran = subprocess.run([sys.executable, *shlex.split(command)], cwd=repo, capture_output=True, text=True)
    assert ran.returncode != 0, (command, ran.stderr)


def test_a_suite_that_ci_splits_between_jobs_is_run_whole(draft):
    files = {
        "pyproject.toml": PACKAGE,
        "tests/unit/test_a.py": "def test_a(): pass\n",
        "tests/api/test_b.py": "def test_b(): assert False\n",
        **workflow(unit=["pytest tests/unit"], api=["pytest tests/api"]),
    }
    drafted = draft(files)
    assert not drafted["check"].endswith("tests/unit") or "tests/api" in drafted.notes


def test_a_part_whose_test_script_watches_is_tested_or_named(draft):
    files = {
        "api/requirements.txt": "pytest",
        "api/tests/test_a.py": "def test_a(): pass\n",
        "frontend/package.json": package({"test": "jest --watchAll"}),
        "frontend/src/a.test.js": "",
    }
    drafted = draft(files)
    assert "frontend" in drafted["check"] + drafted.notes


def test_a_package_that_is_no_member_of_the_workspace_is_tested_or_named(draft):
    files = {
        "package.json": package({}, workspaces=["packages/*"]),
        "packages/ui/package.json": package({"test": "jest"}),
        "functions/package.json": package({"test": "mocha"}),
    }
    drafted = draft(files)
    assert "functions" in drafted["check"] + drafted.notes


def test_a_crate_under_one_that_is_no_workspace_is_tested_or_named(draft):
    files = {"Cargo.toml": '[package]\nname = "a"\n', "server/Cargo.toml": '[package]\nname = "server"\n'}
    drafted = draft(files)
    assert "server" in drafted["check"] + drafted.notes


def test_test_scripts_that_the_check_leaves_out_are_named(draft):
    scripts = {"test:client": "vitest run", "test:server": "jest server"}
    ci = workflow(test=["npm run test:client", "npm run test:server"])
    drafted = draft({"package.json": package(scripts), **ci})
    assert "test:server" in drafted["check"] + drafted.notes


# An unsafe step.


def test_a_task_is_judged_by_the_package_script_that_it_calls(draft):
    files = {"Makefile": "test:\n\tnpm test\n", "package.json": package({"test": "jest && codecov"})}
    assert draft(files)["check"] == ""


def test_a_step_of_ci_is_judged_by_the_task_that_it_calls(draft):
    makefile = "deps:\n\tsudo apt-get install -y libfoo-dev\nunit-tests:\n\t./run\n"
    drafted = draft({"Makefile": makefile, **workflow(test=["make deps", "make unit-tests"])})
    assert "make deps" not in drafted["check"]


def test_a_task_that_was_refused_does_not_come_back_through_ci(draft):
    drafted = draft({"Makefile": "test:\n\tsudo ./run\n", **workflow(test=["make test"])})
    assert "`make test` of Makefile was not drafted" in drafted.notes
    assert drafted["check"] == ""


def test_a_django_server_that_migrates_owns_its_database_and_its_static_files_are_a_cache(draft):
    settings = (
        "DATABASES = {'ENGINE': 'sqlite3', 'NAME': BASE_DIR / 'db.sqlite3'}\nSTATIC_ROOT = 'staticfiles'"
    )
    files = {"Procfile": "web: python manage.py migrate && gunicorn shop.wsgi", "shop/settings.py": settings}
    drafted = draft({**MANAGE, **files}, {"staticfiles": ""})
    assert drafted.services["web"]["data"] == ["db.sqlite3"]
    assert drafted["caches"] == ["/staticfiles/"]


def test_nothing_is_said_of_drafted_services_that_a_file_with_its_own_will_not_get(repo, person):
    own = '[services.web]\ncommand = "python manage.py migrate && gunicorn"\n'
    procfile = "web: python manage.py migrate && gunicorn shop.wsgi"
    commit(repo, {**MANAGE, "Procfile": procfile, ".moorage.toml": own, ".gitignore": ".env\n"})
    (repo / ".env").write_text(REMOTE_URL)
    notes = " ".join(person.call("workspace.init")["notes"])
    assert "left out" not in notes
    assert "the same place" in notes


def test_an_env_file_that_git_does_not_ignore_is_said_not_to_be_copied(repo, person):
    (repo / ".env.local").write_text("A=1\n")
    (repo / ".gitignore").write_text("")
    assert ".env.local is not copied" in " ".join(person.call("workspace.init")["notes"])


def test_the_sqlite_file_that_a_configuration_names_is_the_migrations_data(draft):
    config = "URI = 'sqlite:///' + os.path.join(basedir, 'app.db')"
    files = {"requirements.txt": "", "config.py": config, "Procfile": "web: flask db upgrade; gunicorn a:app"}
    assert draft(files).services["web"]["data"] == ["app.db"]
