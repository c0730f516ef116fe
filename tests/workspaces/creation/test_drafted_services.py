"""What `moorage init` drafts as services, from small projects in the shapes of real ones."""

import json
import os
import shutil
import subprocess
import tomllib
from functools import cache

import pytest

from mcp_server.workspaces.creation.drafting.services import compose
from tests.support.repos import commit

IN_VENV = ". .venv/bin/activate && "
MANAGE = {"manage.py": "import django", "requirements.txt": "django"}
DJANGO = {**MANAGE, "shop/settings.py": "DATABASES = {'ENGINE': 'django.db.backends.sqlite3'}"}
READS_THE_URL = {**MANAGE, "shop/settings.py": "DATABASES = dj_database_url.config()"}
POSTGRES = "services:\n  db:\n    image: postgres\n    ports: ['5432:5432']\n"
LOCAL_URL = "DATABASE_URL=postgresql://app@localhost:5432/shop\n"


@cache
def has_compose():
    for words in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(words[0]):
            told = subprocess.run([*words, "config", "--help"], capture_output=True, text=True).stdout
            if "--no-interpolate" in told and "--format" in told:
                return True
    return False


needs_compose = pytest.mark.skipif("not has_compose()", reason="needs Compose 2 or later")


class Drafted(dict):
    """The settings, with their text and the notes."""

    def __init__(self, result):
        super().__init__(tomllib.loads(result["text"]))
        self.text = result["text"]
        self.notes = "\n".join(result.get("notes", ()))
        self.services = self.get("services", {})
        self.commands = {name: service["command"] for name, service in self.services.items()}


@pytest.fixture(autouse=True)
def no_addresses_in_the_shell(monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.delenv("REDIS_URL", raising=False)


@pytest.fixture
def draft(request, repo):
    def run(files, ignored=None, **arguments):
        ignored = ignored or {}
        commit(repo, {**files, ".gitignore": "\n".join([*ignored, "data/"])})
        for name, text in ignored.items():
            (repo / name).write_text(text)
        # Only now, so that the person has the variables which the test has set.
        return Drafted(request.getfixturevalue("person").call("workspace.init", **arguments))

    return run


def package(scripts, **more):
    return json.dumps({"scripts": scripts, **more})


@pytest.mark.parametrize(
    "script", ["vitest", "tsc --watch", "jest --watch", "vite build --watch", "electron ."]
)
def test_a_script_that_tests_or_builds_is_no_service(draft, script):
    assert draft({"package.json": package({"dev": script})}).services == {}


def test_a_script_that_may_not_serve_is_named(draft):
    assert (
        "The script start of package.json" in draft({"package.json": package({"start": "node cli.js"})}).notes
    )


def test_dev_wins_over_its_variants(draft):
    scripts = {"dev": "next dev", "dev:debug": "NODE_OPTIONS=--inspect next dev"}
    assert draft({"package.json": package(scripts)}).commands == {"web": "npm run dev"}


def test_scripts_that_start_together_are_drafted_apart(draft):
    scripts = {"dev": 'concurrently -n a,b "npm:dev:*"', "dev:site": "vite", "dev:types": "tsc -w"}
    assert draft({"package.json": package(scripts)}).services == {
        "site": {"command": "npm run dev:site -- --port $PORT"},
        "types": {"command": "npm run dev:types", "port": False},
    }


def test_a_workspaces_members_that_serve_are_drafted(draft):
    files = {
        "package.json": package({"dev": "turbo run dev"}, workspaces=["apps/*"]),
        "pnpm-lock.yaml": "",
        "apps/shop/package.json": package({"dev": "vite"}),
        "apps/ui/package.json": package({"dev": "tsup --watch"}),
    }
    assert draft(files).services == {"shop": {"command": "pnpm run dev --port $PORT", "cwd": "apps/shop"}}


@pytest.mark.parametrize(
    ("script", "command"),
    [
        ("vite", "npm run dev -- --port $PORT"),
        ("vite --port 3000", "npm run dev -- --port $PORT"),
        ("next dev -p 3001", "npm run dev -- --port $PORT"),
        ("ng serve", "npm run dev -- --port $PORT"),
        ("react-scripts start", "npm run dev"),
        ("PORT=3001 react-scripts start", "npm exec --no --call 'react-scripts start'"),
        ("ng serve --port=4300", "npm exec --no --call 'ng serve --port=$PORT'"),
    ],
)
def test_a_script_is_given_its_port(draft, script, command):
    assert draft({"package.json": package({"dev": script})}).commands == {"web": command}


def test_a_port_that_is_fixed_in_the_code_is_said(draft):
    files = {"package.json": package({"start": "node server.js"}), "server.js": "app.listen(3000)"}
    assert "server.js does not seem to read PORT" in draft(files).notes


def test_a_script_that_is_not_safe_is_not_drafted(draft):
    assert draft({"package.json": package({"predev": "sudo true", "dev": "vite"})}).services == {}


def test_parts_in_subfolders_run_there(draft):
    files = {
        "api/requirements.txt": "fastapi",
        "api/app/main.py": "api = FastAPI()",
        "ui/package.json": package({"dev": "vite"}),
    }
    assert draft(files).services == {
        "api": {"command": f"{IN_VENV}uvicorn app.main:api --reload --port $PORT", "cwd": "api"},
        "ui": {"command": "npm run dev -- --port $PORT", "cwd": "ui"},
    }


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (DJANGO, f"{IN_VENV}python manage.py runserver $PORT"),
        (
            {"pyproject.toml": "", "uv.lock": "", "app.py": "app = Flask(__name__)"},
            "uv run --frozen flask --app app run --port $PORT",
        ),
        ({"Gemfile": "", "config.ru": "", "bin/rails": ""}, "bin/rails server -p $PORT"),
    ],
)
def test_a_frameworks_server_needs_no_procfile(draft, files, command):
    assert draft(files).commands["web"] == command


@pytest.mark.parametrize(
    ("written", "command"),
    [
        ("PORT=3000 puma -C config/puma.rb", "puma -C config/puma.rb -p $PORT"),
        ("bin/rails server -p 3000", "bin/rails server -p $PORT"),
        ("unset PORT && bin/rails s", "bin/rails s -p $PORT"),
        ("python manage.py runserver", "python manage.py runserver $PORT"),
        ("./manage.py runserver 0.0.0.0:8000 --noreload", "./manage.py runserver 0.0.0.0:$PORT --noreload"),
        ("gunicorn -w 16 -b :8000 app:app", "gunicorn -w 16 -b :$PORT app:app"),
        ("gunicorn app -b 0.0.0.0:${PORT:-8000}", "gunicorn app -b 0.0.0.0:${PORT:-8000}"),
        ("flask translate; gunicorn app > log", "flask translate; gunicorn app --bind 127.0.0.1:$PORT > log"),
        ("flask --app shop --debug run", "flask --app shop --debug run --port $PORT"),
        ("sh -c 'true && uvicorn a:b'", "sh -c 'true && uvicorn a:b --port $PORT'"),
        ("php -S localhost:8000", "php -S localhost:$PORT"),
        ("./server --port 9000", "./server --port $PORT"),
    ],
)
def test_a_procfiles_server_is_given_its_port(draft, written, command):
    assert draft({"Procfile": f"web: {written}\n"}).commands == {"web": command}


def test_a_procfile_from_windows_and_a_web_page_is_read(draft):
    text = "\ufeff# c\r\nweb: ./serve\r\n\r\nworker:\u00a0rq\u00a0worker\r\n"
    assert draft({"Procfile": text}).commands == {"web": "./serve", "worker": "rq worker"}


def test_a_procfiles_faulty_line_is_named(draft):
    assert "Line 2 of Procfile" in draft({"Procfile": "web: ./serve\nworker rq\n"}).notes


def test_a_procfiles_release_is_no_service(draft):
    assert list(draft({"Procfile": "web: ./serve\nrelease: ./ship\n"}).services) == ["web"]


def test_a_watcher_has_no_port(draft):
    assert draft({"Procfile.dev": "css: tailwindcss --watch\n"}).services["css"]["port"] is False


def test_a_server_that_cannot_be_given_a_port_is_said(draft):
    assert "cannot be given a port" in draft({"Procfile.dev": "vite: bin/vite dev\n"}).notes


def test_a_procfiles_script_is_given_its_port(draft):
    files = {"Procfile": "ui: cd ui && npm run dev\n", "ui/package.json": package({"dev": "vite"})}
    assert draft(files).services == {"ui": {"command": "npm run dev -- --port $PORT", "cwd": "ui"}}


def test_a_procfiles_python_runs_in_its_virtual_environment(draft):
    files = {"Procfile": "worker: a; b\n", "pyproject.toml": "", "poetry.lock": ""}
    assert draft(files).commands == {"worker": "poetry run sh -c 'a; b'"}


def test_a_procfiles_line_that_is_not_safe_is_not_drafted(draft):
    assert list(draft({"Procfile": "web: ./serve\nproxy: sudo nginx\n"}).services) == ["web"]


def test_a_procfiles_redis_is_the_worktrees_own(draft):
    drafted = draft({"Procfile": "cache: redis-server\n"}, {".env": "REDIS_URL=redis://localhost/1"})
    assert drafted["env"] == {"REDIS_URL": "redis://127.0.0.1:${cache.port}/1"}


def test_a_worker_that_may_share_its_queue_is_said(draft):
    assert "another worktree's jobs" in draft({"Procfile": "worker: rq worker\n"}).notes


def test_a_front_end_is_led_to_its_own_back_end(draft):
    files = {**DJANGO, "ui/package.json": package({"dev": "vite"}), "ui/.env": "API=http://localhost:8000/v1"}
    assert draft(files)["env"] == {"API": "http://localhost:${web.port}/v1"}


def test_a_proxy_to_a_fixed_port_is_said(draft):
    files = {
        "package.json": package({"dev": "vite"}),
        "vite.config.js": "proxy: {'/a': 'http://localhost:81'}",
    }
    assert "requests to localhost:81" in draft(files).notes


def test_services_that_would_be_refused_leave_a_note(draft):
    assert "No services were drafted" in draft({"Procfile": "web: ./serve ${a.b}\n"}).notes


def test_a_service_says_where_it_came_from(draft):
    assert "#   web: from line 2 of Procfile\n" in draft({"Procfile": "\nweb: ./serve\n"}).text


def test_a_faulty_file_leaves_the_rest_of_the_draft(draft):
    assert "web" in draft({**DJANGO, "package.json": "{", "compose.yaml": "services: ["}).services


@pytest.mark.parametrize(
    ("files", "command"),
    [
        (DJANGO, "python manage.py migrate --noinput"),
        (
            {
                "requirements.txt": "",
                "app.py": "app = Flask(__name__)\nURI = 'sqlite:///app.db'",
                "migrations/alembic.ini": "",
            },
            "flask --app app db upgrade",
        ),
        (
            {"requirements.txt": "", "main.py": "app = FastAPI()", "alembic.ini": "url = sqlite:///app.db"},
            "alembic upgrade head",
        ),
        (
            {"Gemfile": "", "config.ru": "", "bin/rails": "", "config/database.yml": "adapter: sqlite3"},
            "bin/rails db:prepare",
        ),
        pytest.param(
            {
                "package.json": package({"dev": "next dev"}),
                "prisma/schema.prisma": 'provider = "sqlite"',
                "prisma/migrations/1/migration.sql": "",
            },
            "prisma migrate deploy",
        ),
    ],
)
def test_a_database_in_the_checkout_is_migrated(draft, files, command):
    assert draft(files).commands["migrate"].endswith(command)


def test_the_server_waits_for_its_migration(draft):
    assert draft(DJANGO).services["web"]["needs"] == ["migrate"]


@pytest.mark.parametrize(
    ("settings", "dotenv"),
    [
        ("ENGINE = 'django.db.backends.postgresql'", ""),
        ("ENGINE = 'django.db.backends.sqlite3'; NAME = '/var/shop/db.sqlite3'", ""),
        ("dj_database_url.config(default='sqlite:///db')", LOCAL_URL),
        ("dj_database_url.config(default='sqlite:///db')", "DATABASE_URL=postgres://u:p@db.example.com/shop"),
    ],
)
def test_a_shared_database_is_not_migrated(draft, settings, dotenv):
    assert "migrate" not in draft({**MANAGE, "shop/settings.py": settings}, {".env": dotenv}).services


def test_the_shells_database_is_not_migrated(draft, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql:///shop")
    assert "migrate" not in draft(DJANGO).services


def test_a_procfile_loses_its_migration_of_a_shared_database(draft):
    files = {**READS_THE_URL, "Procfile": "web: python manage.py migrate && ./serve\n"}
    assert draft(files, {".env": LOCAL_URL}).commands == {"web": f"{IN_VENV}./serve"}


def test_a_database_that_is_not_drafted_is_said_to_be_shared(draft):
    assert "DATABASE_URL of .env leads every worktree" in draft(DJANGO, {".env": LOCAL_URL}).notes


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Leaves git on PATH, and a `docker-compose` that is this script, if there is one."""

    def install(script=None):
        programs = tmp_path / "programs"
        programs.mkdir()
        (programs / "git").symlink_to(shutil.which("git"))
        if script:
            (programs / "docker-compose").write_text(f"#!/bin/sh\nPATH='{os.environ['PATH']}'\n{script}\n")
            (programs / "docker-compose").chmod(0o755)
        monkeypatch.setenv("PATH", str(programs))

    return install


def test_a_machine_without_compose_is_told(draft, stand_in):
    stand_in()
    assert "neither `docker compose` nor" in draft({"compose.yaml": POSTGRES}).notes


def test_compose_has_a_time_limit(draft, stand_in, monkeypatch):
    stand_in("exec sleep 30")
    monkeypatch.setattr(compose, "SECONDS", 0.2)
    assert "Compose did not read compose.yaml within" in draft({"compose.yaml": POSTGRES}).notes


def test_compose_runs_only_for_a_compose_file(draft, stand_in, tmp_path):
    stand_in(f"touch {tmp_path}/ran")
    draft(DJANGO)
    assert not (tmp_path / "ran").exists()


@needs_compose
@pytest.mark.parametrize(
    ("ports", "more", "inner_port"),
    [
        ('"${PORT:-3000}:80"', {}, 80),
        ("2222:22", {}, 22),
        ("80:80", {"compose.override.yaml": "services: {app: {ports: !override ['81:81']}}"}, 81),
    ],
)
def test_ports_are_as_compose_reads_them(draft, ports, more, inner_port):
    text = f"services:\n  app:\n    image: a\n    ports:\n      - {ports}\n"
    assert draft({"compose.yaml": text, **more}).commands["app"].endswith(f":$PORT:{inner_port} app")


@needs_compose
def test_compose_is_not_given_the_port_on_this_machine(draft):
    text = "services: {app: {image: a, ports: ['${PORT:-3000}:${PORT:-3000}']}}"
    assert draft({"compose.yaml": text}).commands["app"].startswith("env -u PORT ")


@needs_compose
def test_an_included_file_is_read(draft):
    assert list(draft({"compose.yaml": "include: [db.yaml]", "db.yaml": POSTGRES}).services) == ["db"]


@needs_compose
def test_a_remote_include_is_not_fetched(draft):
    text = "include: ['oci://127.0.0.1:1/shop:latest']"
    assert "does not use the network" in draft({"compose.yaml": text}).notes


CONDITIONS = """
services:
  db: {image: a}
  seed: {image: a, depends_on: {db: {condition: service_healthy}}}
  app: {image: a, depends_on: {seed: {condition: service_completed_successfully}}}
"""


@needs_compose
def test_a_container_that_must_be_healthy_is_waited_for(draft):
    assert "healthy" in draft({"compose.yaml": CONDITIONS}).services["db"]["ready_command"]


@needs_compose
def test_a_container_that_must_complete_is_a_job(draft):
    assert draft({"compose.yaml": CONDITIONS}).services["seed"]["once"] is True


@needs_compose
def test_a_container_with_no_port_is_said_to_keep_running(draft):
    assert draft({"compose.yaml": CONDITIONS}).services["db"]["once"] is False


@needs_compose
def test_containers_wait_for_one_job_to_make_their_network(draft):
    assert draft({"compose.yaml": CONDITIONS}).services["db"]["needs"] == ["network"]


@needs_compose
def test_ignored_files_that_compose_reads_are_copied(draft):
    ignored = {"db.conf": "A=b", "compose.override.yaml": "services: {}"}
    drafted = draft({"compose.yaml": POSTGRES + "    env_file: db.conf"}, ignored)
    assert drafted["copy"] == ["/db.conf", "/compose.override.yaml"]


@needs_compose
def test_an_absent_env_file_is_named(draft):
    assert "db.conf" in draft({"compose.yaml": POSTGRES + "    env_file: db.conf"}).notes


@needs_compose
def test_a_fixed_container_name_is_said(draft):
    assert "fixed container_name" in draft({"compose.yaml": POSTGRES + "    container_name: shop"}).notes


@needs_compose
def test_a_database_on_a_shared_volume_is_not_drafted(draft):
    text = POSTGRES + "    volumes: ['rows:/data']\nvolumes: {rows: {name: shop}}"
    assert "db of compose.yaml was not drafted" in draft({"compose.yaml": text}).notes


@needs_compose
@pytest.mark.parametrize(("volume", "is_deleted"), [("{}", True), ("{name: shop}", False)])
def test_the_teardown_deletes_only_a_worktrees_own_volumes(draft, volume, is_deleted):
    text = f"services: {{app: {{image: a, volumes: ['files:/data']}}}}\nvolumes: {{files: {volume}}}"
    assert ("--volumes" in draft({"compose.yaml": text})["teardown"]) is is_deleted


@needs_compose
def test_a_databases_ignored_folder_is_its_data(draft):
    assert draft({"compose.yaml": POSTGRES + "    volumes: ['./data:/data']"}).services["db"]["data"] == [
        "data"
    ]


@needs_compose
def test_a_server_that_compose_builds_is_not_drafted_twice(draft):
    text = "services: {app: {build: ., ports: ['8000:8000']}}"
    assert list(draft({**DJANGO, "compose.yaml": text}).services) == ["app"]


@needs_compose
@pytest.mark.parametrize(
    ("dotenv", "expected"),
    [
        (LOCAL_URL, {"DATABASE_URL": "postgresql://app@127.0.0.1:${db.port}/shop"}),
        ("DATABASE_URL=postgres://localhost/shop", {"DATABASE_URL": "postgres://127.0.0.1:${db.port}/shop"}),
        ("DB_HOST=localhost\nDB_PORT=5432", {"DB_PORT": "${db.port}"}),
        ("DB_HOST=db\nDB_PORT=5432", None),
        ("DATABASE_URL=postgres://localhost:5433/other", None),
    ],
)
def test_variables_lead_to_the_worktrees_own_database(draft, dotenv, expected):
    assert draft({"compose.yaml": POSTGRES}, {".env": dotenv}).get("env") == expected


@needs_compose
def test_a_drafted_database_is_migrated_once_it_is_up(draft):
    drafted = draft({**READS_THE_URL, "compose.yaml": POSTGRES}, {".env": LOCAL_URL})
    assert drafted.services["migrate"]["needs"] == ["db"]


@needs_compose
def test_the_check_gets_the_database(draft):
    files = {**READS_THE_URL, "compose.yaml": POSTGRES, "shop/tests.py": "def test_a(): pass"}
    assert draft(files, {".env": LOCAL_URL})["land"] == {"services": ["db"]}


@needs_compose
def test_the_tests_own_address_is_not_overruled(draft):
    files = {**READS_THE_URL, "compose.yaml": POSTGRES, ".env.test": LOCAL_URL.replace("shop", "shop_test")}
    assert "env" not in draft(files, {".env": LOCAL_URL})


@needs_compose
def test_a_database_that_no_variable_leads_to_is_said(draft):
    assert "No variable was found that leads to db" in draft({**DJANGO, "compose.yaml": POSTGRES}).notes


@needs_compose
@pytest.mark.parametrize(
    ("more", "dotenv"),
    [
        (
            "    environment: {POSTGRES_PASSWORD: '${PW}'}",
            "PW=hunter2x\nDATABASE_URL=postgres://a:${PW}@localhost/b",
        ),
        ("", "DATABASE_URL=postgres://localhost/b?password=hunter2x"),
        ("    healthcheck: {test: 'login ${PW}'}", "PW=hunter2x"),
        ("    expose: ['${PW}']\n    mem_limit: ${PW}", "PW=hunter2x"),
        ("", "not a name!hunter2x"),
    ],
)
def test_no_password_of_dotenv_is_in_a_draft(draft, more, dotenv):
    assert "hunter2x" not in draft({"compose.yaml": POSTGRES + more}, {".env": dotenv}).text


@needs_compose
def test_a_committed_password_stays_in_the_address(draft):
    files = {"compose.yaml": POSTGRES + "    environment: {POSTGRES_PASSWORD: shop}"}
    drafted = draft(files, {".env": "DATABASE_URL=postgres://a:shop@localhost/b"})
    assert drafted["env"] == {"DATABASE_URL": "postgres://a:shop@127.0.0.1:${db.port}/b"}


WITH_REDIS = {"Procfile": "cache: redis-server\n", "package.json": package({"test": "jest"})}
REDIS_URL = {".env": "REDIS_URL=redis://localhost"}
EXISTING = [
    '# one\ncheck = ""  # two\ncopy = [\n  # three\n]\n',
    '# one\n[land]  # two\nstrategy = "squash"\n# three\n[env]\nA = "b"\n[services]',
    '# one\nland.strategy = "squash" # two\nenv = {A = "b"}\nservices = {} # three\n',
    'setup = """\ncheck = 1\n"""  # one\ncheck = "" # two\nland = {services = []} # three\n',
]


@pytest.mark.parametrize("existing", EXISTING)
def test_filling_keeps_every_comment(draft, existing):
    text = draft({**WITH_REDIS, ".moorage.toml": existing}, REDIS_URL, fill=True).text
    assert [text.count(f"# {word}\n") for word in ("one", "two", "three")] == [1, 1, 1]


@pytest.mark.parametrize("existing", EXISTING)
def test_filling_adds_to_a_table_that_exists(draft, existing):
    drafted = draft({**WITH_REDIS, ".moorage.toml": existing}, REDIS_URL, fill=True)
    assert (drafted["land"]["services"], "REDIS_URL" in drafted["env"]) == (["cache"], True)


def test_filling_adds_nothing_that_names_services_which_the_file_lacks(draft):
    existing = '[services.api]\ncommand = "./serve"\n'
    assert "env" not in draft({**WITH_REDIS, ".moorage.toml": existing}, REDIS_URL, fill=True)
