"""Whether a service's address begins with `http://`.

It is told from the project's settings, since `${NAME.url}` is filled in before the service runs. Nor is a request
a harmless way to find out: Redis logs one as an attack, and MySQL counts it against the host.
"""

import re

from mcp_server.workspaces.settings import RepositorySettings

_NAME_OF_A_STORE = re.compile(
    r"(?:.*[_-])?(?:db|database|pg|postgres(?:ql)?|postgis|pgbouncer|mysql|mariadb|mssql|mongo(?:db)?|redis|valkey"
    r"|memcached?|rabbitmq|kafka|nats|smtp|grpc)[_-]?\d*",
    re.IGNORECASE,
)
_STARTS_A_STORE = re.compile(
    r"(?:^|[;&|(\n]|\bexec\s|\s--\s)\s*(?:\w+=\S*\s+)*(?:\S*/)?"
    r"(?:postgres|pg_ctl|pgbouncer|mysqld|mysqld_safe|mariadbd|mongod|redis-server|valkey-server|memcached"
    r"|rabbitmq-server|nats-server)(?:\s|$)"
)
_ASKS_A_STORE = re.compile(r"\b(?:pg_isready|psql|mysqladmin|mariadb-admin|mongosh|redis-cli|valkey-cli)\b")
_OVER_HTTP = ("http", "https", "ws", "wss")


def address(settings: RepositorySettings, name: str, port: int | str) -> str:
    if speaks_http(settings, name):
        return f"http://localhost:{port}"
    return f"localhost:{port}"


def speaks_http(settings: RepositorySettings, name: str) -> bool:
    service = settings.services.get(name)
    if service is None or service.ready_url:
        return True
    schemes = _schemes_written_for(settings, name)
    if schemes:
        return not schemes.isdisjoint(_OVER_HTTP)
    is_store = (
        _NAME_OF_A_STORE.fullmatch(name)
        or _STARTS_A_STORE.search(service.command)
        or _ASKS_A_STORE.search(service.ready_command)
    )
    return not is_store


def _schemes_written_for(settings: RepositorySettings, name: str) -> set[str]:
    """As `postgresql` in `postgresql://localhost:${db.port}/app`."""
    texts = list(settings.env.values())
    for service in settings.services.values():
        texts += [service.command, *service.env.values()]
    url = re.compile(rf"\b([a-z][a-z0-9+]{{0,30}})://[^\s/]{{0,300}}\$\{{{re.escape(name)}\.(?:port|url)\}}")
    return {scheme for text in texts for scheme in url.findall(text)}
