"""A drafted Compose project under real Docker, in two worktrees at once."""

import os
import subprocess
import tomllib
from pathlib import Path
from urllib.request import urlopen

import pytest

from tests.support.clients import moorage
from tests.support.repos import commit

IMAGE = os.environ.get("MOORAGE_TEST_IMAGE")
pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(os.environ.get("MOORAGE_TEST_ENGINE") != "docker", reason="needs Docker"),
]

# Each step is late on purpose, and fails if the one before it was not waited for.
COMPOSE = f"""
name: shop
include: [more.yaml]
services:
  db:
    image: {IMAGE}
    init: true
    container_name: shop-db
    env_file: db.conf
    command: sh -c 'sleep 2; hostname > /rows/$$TABLE; exec httpd -f -p 5432 -h /rows'
    healthcheck: {{test: "wget -qO- 127.0.0.1:5432/id", interval: 1s, retries: 30}}
    ports: ["5432:5432"]
    volumes: ["rows:/rows"]
  seed:
    image: {IMAGE}
    command: sh -c 'sleep 1; wget -O /site/id db:5432/id'
    volumes: ["site:/site"]
    depends_on: {{db: {{condition: service_healthy}}}}
  app:
    image: {IMAGE}
    init: true
    command: sh -c 'test -s /site/id && sleep 4 && exec httpd -f -p ${{PORT:-3000}} -h /site'
    ports: ["9:9"]
    volumes: ["site:/site"]
    depends_on: {{seed: {{condition: service_completed_successfully}}}}
volumes: {{rows: {{}}, site: {{}}}}
"""
FILES = {
    ".gitignore": ".env\ndb.conf\n",
    "compose.yaml": COMPOSE,
    "compose.override.yaml": "services: {app: {ports: !override ['${PORT:-3000}:${PORT:-3000}']}}",
    "more.yaml": f"services: {{idle: {{image: '{IMAGE}', init: true, command: sleep 600}}}}",
}


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture
def roots(repo):
    commit(repo, FILES)
    (repo / "db.conf").write_text("TABLE=id\n")
    (repo / ".env").write_text("DATABASE_URL=postgres://app:hunter2x@localhost:5432/id\n")
    moorage("init", "--yes", cwd=repo)
    if "services" not in tomllib.loads((repo / ".moorage.toml").read_text()):
        pytest.skip("needs Compose 2 or later")
    made = [Path(moorage("new", name, cwd=repo).stdout.strip()) for name in ("one", "two")]
    for root in made:
        moorage("up", cwd=root)
    yield made
    for root in filter(Path.exists, made):
        moorage("down", cwd=root)


def row_at(root, variable):
    value = moorage("run", f"echo ${variable}", cwd=root, own_process=True).stdout.strip()
    port = int(value.removesuffix("/id").rpartition(":")[2])
    with urlopen(f"http://127.0.0.1:{port}/id", timeout=5) as answer:
        return answer.read()


def test_each_worktrees_application_and_commands_reach_its_own_database(roots):
    of_applications = [row_at(root, "MOORAGE_PORT_APP") for root in roots]
    assert of_applications[0] != of_applications[1]
    assert [row_at(root, "DATABASE_URL") for root in roots] == of_applications


def test_a_cleanup_removes_only_its_worktrees_containers_and_volumes(repo, roots):
    project = moorage("run", "echo $COMPOSE_PROJECT_NAME", cwd=roots[0], own_process=True).stdout.strip()
    moorage("down", cwd=roots[0])
    moorage("cleanup", "one", "--yes", cwd=repo)
    assert docker("volume", "ls", "-q", "-f", f"name={project}") == []
    assert row_at(roots[1], "MOORAGE_PORT_APP")
