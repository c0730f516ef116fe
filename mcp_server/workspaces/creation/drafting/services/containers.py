"""The services of a Compose project. Each is one `docker compose run`, since only that can be given another port."""

import os
import re
from pathlib import Path
from typing import Any

from mcp_server.activities.starting.workspace_names import COMPOSE_FILES, COMPOSE_VARIABLE
from mcp_server.workspaces.creation.drafting import written
from mcp_server.workspaces.creation.drafting.project import Line, list_at, table_at, texts_at, value_at
from mcp_server.workspaces.creation.drafting.services.compose import PROJECT_NAME, Compose
from mcp_server.workspaces.creation.drafting.services.service import NAME, Service

_STORE_PORTS = (5432, 3306, 1433, 26257, 27017, 6379, 11211, 5672, 9200)
_STORE_IMAGE = re.compile(
    r"postg|pgvector|timescale|mysql|mariadb|mssql|mongo(?!-express)|redis(?![\w-])|valkey"
)
_DATA_DIRECTORY = re.compile(
    r"/(?:var/lib/(?!.*(?:backup|dump))[\w./-]+|var/opt/mssql\S*|bitnami/\w+|(?:\S+/)?data(?:/db)?)/?"
)
"""Where the images of stores keep their own files."""
_RUNS_TESTS = re.compile(r"tests?|e2e|playwright|cypress|lint")
# The engine accepts a connection at once, and drops it if nothing in the container listens yet.
# A Mac's bash does not tell the end of `read`'s time from the end of its input, so the clock does.
_HOLDS_A_CONNECTION = "exec 3</dev/tcp/127.0.0.1/$PORT && { read -t 2 -n 1 <&3 || test $SECONDS -ge 2; }"


def _declared(compose: Compose) -> dict[str, dict[str, Any]]:
    return {name: table_at(keys) for name, keys in table_at(compose.resolved, "services").items()}


def _inside_the_checkout(compose: Compose, path: str) -> str | None:
    root = compose.folder.project.root
    absolute = Path(os.path.normpath(root / compose.folder.path / path))
    if not absolute.is_relative_to(root):
        return None
    return str(absolute.relative_to(root))


def built_folders(compose: Compose) -> dict[str, str]:
    """By a container's name, the folder of the project from which it is built."""
    folders = {}
    for name, declared in _declared(compose).items():
        for context in texts_at(declared, "build", "context"):
            if folder := _inside_the_checkout(compose, context):
                folders[name] = "" if folder == "." else folder
    return folders


def services_of(compose: Compose) -> list[Service]:
    project = compose.folder.project
    services = []
    for name, declared in _declared(compose).items():
        if not NAME.fullmatch(name) or "provider" in declared:
            project.note(f"{name} of {compose.file} was not drafted: it cannot be a service of Moorage's.")
        elif _RUNS_TESTS.fullmatch(name) and not any(_conditions_on(compose, name)):
            project.note(f"{name} of {compose.file} was not drafted: it seems to run tests.")
        elif written.is_safe(project, Line(name, compose.file), f"{compose.program} run {name} "):
            service = _service(compose, name, declared)
            if _can_run_in_each_worktree(compose, service, declared):
                services.append(service)
    return services


def _conditions_on(compose: Compose, name: str) -> list[Any]:
    return [value_at(other, "depends_on", name, "condition") for other in _declared(compose).values()]


def _service(compose: Compose, name: str, declared: dict[str, Any]) -> Service:
    container = f"$MOORAGE_WORKSPACE-{name}"
    words = [compose.program, "run --rm --no-deps --use-aliases --name", container]
    if "build" in declared:
        words.append("--build")
    needs = [needed for needed in table_at(declared, "depends_on") if needed in _declared(compose)]
    service = Service(name, "", compose.file, compose.folder.path, needs)
    service.is_store = "build" not in declared and bool(_STORE_IMAGE.search(str(declared.get("image"))))
    conditions = _conditions_on(compose, name)
    keys = service.more_keys
    if "service_completed_successfully" in conditions:
        keys["once"] = True
    else:
        probes = []
        if "service_healthy" in conditions or _has_a_health_check(declared):
            probes.append(f"docker inspect -f '{{{{.State.Health.Status}}}}' {container} | grep -qx healthy")
        if port := _chosen_port(compose, name, declared):
            words.append(f"-p 127.0.0.1:$PORT:{port['target']}")
            probes.append(_HOLDS_A_CONNECTION)
            service.is_store |= port["target"] in _STORE_PORTS
            if str(port.get("published")).isdigit():
                service.usual_port = int(port["published"])
        else:
            keys.update(port=False, once=False)
        is_running = f"docker inspect -f '{{{{.State.Running}}}}' {container} | grep -qx true"
        keys["ready_command"] = " && ".join(probes) or is_running
        # Not for a job, which would then count as running after its end.
        keys["stop_command"] = f"docker ps -q -f name=^{container}$ | xargs -r docker stop"
    if service.is_store and (data := _data_folders(compose, declared)):
        keys["data"] = data
    service.command = " ".join([*words, name])
    return service


def finish(compose: Compose, service: Service, variables: list[str]) -> None:
    """`variables` are those that Moorage sets. They name this machine's ports, which mean nothing in a container."""
    if hidden := [f"-u {name}" for name in ("PORT", *variables) if compose.reads(name)]:
        service.command = f"env {' '.join(hidden)} {service.command}"
    if service.is_store and list_at(_declared(compose)[service.name], "volumes"):
        # In the primary, a person's own `docker compose up` uses the same files. Two servers would corrupt them.
        runs_already = f"{compose.program} ps -q {service.name} | grep -q ."
        refusal = f"echo 'Compose runs {service.name} here already.'; exit 1"
        service.command = f"if {runs_already}; then {refusal}; fi; {service.command}"


def network_job(compose: Compose, services: list[Service]) -> Service | None:
    """Before Docker 25, containers that start at once each make their network, and then cannot tell which is meant.

    Compose has no command that makes only networks, so a container that does nothing is run on each.
    """
    declared = _declared(compose)
    members: dict[str, list[str]] = {}
    # The first of each network is the one that is quickest to get.
    for service in sorted(
        services, key=lambda service: ("build" in declared[service.name], not service.is_store)
    ):
        for network in table_at(declared[service.name], "networks"):
            members.setdefault(network, []).append(service.name)
    firsts = dict.fromkeys(names[0] for names in members.values() if len(names) > 1)
    if not firsts:
        return None
    steps = [f"{compose.program} run --rm --no-deps --entrypoint true {name}" for name in firsts]
    # An image may have no `true`. Its network is made all the same, and any other fault shows in its service.
    command = "; ".join([*steps, "true"])
    source = f"{compose.file}, to make its networks once"
    return Service("network", command, source, compose.folder.path, more_keys={"once": True})


def _has_a_health_check(declared: dict[str, Any]) -> bool:
    test = texts_at(declared, "healthcheck", "test")
    return bool(test) and test != ["NONE"] and not value_at(declared, "healthcheck", "disable")


def _chosen_port(compose: Compose, name: str, declared: dict[str, Any]) -> dict[str, Any] | None:
    """A service has one port: a store's own, or else the first."""
    ports = [port for port in list_at(declared, "ports") if isinstance(value_at(port, "target"), int)]
    usable = [port for port in ports if port.get("protocol", "tcp") == "tcp"]
    if declared.get("network_mode") == "host":
        compose.folder.project.note(
            f"{name} of {compose.file} uses this machine's network, so worktrees compete for its ports."
        )
        return None
    chosen = min(usable, key=lambda port: port["target"] not in _STORE_PORTS, default=None)
    if others := [str(port["target"]) for port in ports if port is not chosen]:
        compose.folder.project.note(
            f"{name} of {compose.file} does not publish {', '.join(others[:8])} in a worktree: "
            "a service has one TCP port."
        )
    return chosen


def _written_mounts(declared: dict[str, Any], kind: str) -> list[str]:
    mounts = [table_at(mount) for mount in list_at(declared, "volumes")]
    return [
        str(mount["source"])
        for mount in mounts
        if mount.get("type") == kind and mount.get("source") and not mount.get("read_only")
    ]


def _data_folders(compose: Compose, declared: dict[str, Any]) -> list[str]:
    project = compose.folder.project
    # A folder of dumps, or of scripts that fill a new database, is a person's own.
    mounts = [
        mount
        for mount in list_at(declared, "volumes")
        if _DATA_DIRECTORY.fullmatch(str(value_at(mount, "target")))
    ]
    inside = [
        _inside_the_checkout(compose, source) for source in _written_mounts({"volumes": mounts}, "bind")
    ]
    return [
        os.path.relpath(path, compose.folder.path or ".")
        for path in inside
        if path and project.ignores(f"{path}/") and not (project.root / path).is_file()
    ]


def _has_a_fixed_name(declared: Any) -> bool:
    name = str(value_at(declared, "name"))
    return PROJECT_NAME not in name and COMPOSE_VARIABLE not in name


def _can_run_in_each_worktree(compose: Compose, service: Service, declared: dict[str, Any]) -> bool:
    """Notes what the worktrees would share."""
    note = compose.folder.project.note
    place = f"{service.name} of {compose.file}"
    if PROJECT_NAME not in declared.get("container_name", PROJECT_NAME):
        note(
            f"{place} has a fixed container_name. `moorage up` gives it another, "
            f"so other containers must call it {service.name}."
        )
    for network in table_at(declared, "networks"):
        if _has_a_fixed_name(value_at(compose.resolved, "networks", network)):
            note(f"The network {network} of {compose.file} has a fixed name, so all worktrees share it.")
    shared = [
        f"the volume {volume}, whose name is fixed. Remove its `name`, or put ${{{COMPOSE_VARIABLE}}} in it"
        for volume in _written_mounts(declared, "volume")
        if _has_a_fixed_name(value_at(compose.resolved, "volumes", volume))
    ]
    folders = _written_mounts(declared, "bind")
    for volume in _written_mounts(declared, "volume"):
        folders += texts_at(compose.resolved, "volumes", volume, "driver_opts", "device")
    if any(not _inside_the_checkout(compose, source) for source in folders):
        shared.append("a path outside the checkout, which it may write")
    for storage in shared:
        if service.is_store:
            note(f"{place} was not drafted: each worktree's server would use {storage}.")
        else:
            note(f"In {place}, all worktrees share {storage}.")
    return not (shared and service.is_store)


def teardown(compose: Compose) -> Line:
    """`down --volumes` spares an external volume, but not one that has only a fixed name."""
    volumes = table_at(compose.written, "volumes") | table_at(compose.resolved, "volumes")
    shared = [
        name for name, keys in volumes.items() if _has_a_fixed_name(keys) and not value_at(keys, "external")
    ]
    # A database is up during a teardown, and `down` leaves a volume that a container of `run` still uses.
    command = f"{compose.program} ps -aq | xargs -r docker rm -f && {compose.program} down --remove-orphans"
    if shared:
        compose.folder.project.note(
            f"The teardown leaves a worktree's volumes, since it would delete {shared[0]}, which all share."
        )
    else:
        command += " --volumes"
    return Line(compose.folder.from_root(command), compose.file)


def files_to_copy(compose: Compose) -> list[str]:
    """The ignored files that Compose reads."""
    project = compose.folder.project
    required = []
    optional = [".env", *(file.replace(".y", ".override.y") for file in COMPOSE_FILES)]
    for name, declared in _declared(compose).items():
        files = list_at(declared, "env_file") or list_at(compose.written, "services", name, "env_file")
        for file in files:
            paths = texts_at(file, "path") or texts_at(file)
            if value_at(file, "required") is False:
                optional += paths
            else:
                required += paths
    for kind in ("secrets", "configs"):
        for declared in table_at(compose.resolved, kind).values():
            required += texts_at(declared, "file")
    to_copy = []
    for named in (*required, *optional):
        path = _inside_the_checkout(compose, named)
        if path is None or path in project.paths:
            continue
        if not (project.root / path).exists():
            if named in required:
                project.note(f"{compose.file} needs {path}, which is absent. Make it, and add it to `copy`.")
        elif project.ignores(path):
            to_copy.append(path)
        else:
            project.note(
                f"Compose reads {path}, which no worktree will have. Commit it, or ignore and `copy` it."
            )
    return to_copy
