"""Probes go only to a service whose data is its worktree's own."""

from dataclasses import replace

import pytest

from mcp_server.base.secrets import Secrets
from mcp_server.devloop.engine import http_jobs, own_data, project_defaults
from mcp_server.devloop.state import Job, StartedService
from mcp_server.devloop.store import loops
from mcp_server.workspaces.settings import RepositorySettings
from tests.support.repos import commit

API = {"api": {"command": "serve"}}
DRIVER = {"app.py": "import psycopg"}


@pytest.fixture
def doubt(start, host, repo, monkeypatch):
    def of(serve="serve", files=None, started=(), **settings):
        if files:
            commit(repo, files)
        loop = loops.read(host, start(serveCommand=serve).id)
        loop.state.project_service = "api"
        in_force = project_defaults.in_force(host, loop.state.project_id)
        trusted = replace(in_force, settings=RepositorySettings.model_validate(settings))
        monkeypatch.setattr(project_defaults, "in_force", lambda *_: trusted)
        job = Job(
            id="job", kind="serve", command=serve or "false", timeout=1, started_at="", services=list(started)
        )
        return own_data.doubt(loop, job)

    return of


@pytest.mark.parametrize(
    "project",
    [
        {},
        {"serve": "serve --db $DEVLOOP_DATA/app.db"},
        {"serve": 'serve --db "${DEVLOOP_DATA}"/app.db'},
        {"files": {".env": "DB_PATH=data/app.db\n"}},
        {
            "files": {".env": "DB_URL=mysql://host/app\n"},
            "env": {"DB_URL": "mysql://host/$MOORAGE_WORKSPACE"},
        },
        {"files": {"app.py": "import psycopg  # Or a file in DEVLOOP_DATA."}},
        {"files": DRIVER, "env": {"DATABASE_URL": "postgresql:///app_$MOORAGE_WORKSPACE"}},
        {
            "serve": None,
            "services": API,
            "env": {"DB_HOST": "localhost", "DB_NAME": "app_$MOORAGE_WORKSPACE"},
        },
        {"serve": None, "services": {"api": {"command": "serve", "data": ["app.db"]}}},
    ],
)
def test_a_service_with_its_own_data_may_be_probed(doubt, project):
    assert doubt(**project) is None


@pytest.mark.parametrize(
    ("project", "why"),
    [
        ({"files": DRIVER}, "app.py names a database server"),
        ({"serve": "serve --db mysql://localhost/app"}, "its command names a database"),
        ({"files": {".env": "DB_HOST=localhost\n"}}, "DB_HOST names a database"),
        ({"serve": "serve --db mysql://localhost/app --files $DEVLOOP_DATA"}, "its command names a database"),
        ({"serve": "serve --db ~/app.sqlite"}, "its command names a database"),
        ({"files": {".env": "DB_PATH=../../app.db\n"}}, "DB_PATH names a database"),
        ({"files": {".env": "STORE=/srv/app.sqlite3\n"}}, "STORE names a database"),
        ({"files": {".env": "DB_HOST=main.db\n"}}, "DB_HOST names a database"),
        ({"files": {".env": "DB_HOST=localhost\nDB_NAME=app.db\n"}}, "DB_HOST names a database"),
        ({"files": {".env": "DB_URL=mysql://host/app\n", ".env.test": "DB_URL=test.db\n"}}, "DB_URL names"),
        ({"serve": "cd api && serve", "files": {"api/.env": "DB_HOST=localhost\n"}}, "DB_HOST names"),
        ({"files": DRIVER, "env": {"CACHE_DB_PATH": "cache.db"}}, "app.py names a database server"),
        ({"serve": None, "services": API}, "nothing in .moorage.toml says"),
        ({"serve": None, "services": API, "env": {"STORE": "postgresql:///app"}}, "STORE names a database"),
        (
            {"started": [StartedService(name="db", activity_id="a", was_running=True)]},
            "db was running before",
        ),
    ],
)
def test_a_service_that_may_share_its_data_is_not_probed(doubt, project, why):
    assert why in doubt(**project)


def test_the_start_of_a_secret_that_a_probe_cut_short_is_hidden():
    assert http_jobs._hide_cut_secrets("got Zq81 xK…", Secrets.of(["Zq81 xKp02 LmW7"])) == "got ***…"
