"""The jobs that migrate a database. One is drafted only if the database is shown to be the worktree's own."""

import re
from typing import NamedTuple

from mcp_server.workspaces.creation.drafting import node, written
from mcp_server.workspaces.creation.drafting.ecosystems import Part
from mcp_server.workspaces.creation.drafting.project import Folder
from mcp_server.workspaces.creation.drafting.services import databases, dev_servers
from mcp_server.workspaces.creation.drafting.services.databases import Addresses
from mcp_server.workspaces.creation.drafting.services.service import Service, among_its_packages

_MIGRATES = re.compile(
    r"manage\.py migrate\b|\balembic .*upgrade\b|\bflask .*db upgrade\b|\bdb:(?:migrate|prepare|setup)\b"
    r"|\bprisma (?:migrate|db push)\b"
)
_BETWEEN_STEPS = re.compile(r"(\s*(?:&&|;)\s*)")
_CONFIGURATION = {
    "Python": r"(?:^|/)(?:(?:settings|config)(?:/\w+)?\.py|(?:database|db|env|app)\.py|alembic\.ini)$",
    "Ruby": r"^config/database\.yml$",
    "Node": r"(?:^|/)(?:schema\.prisma|prisma\.config\.ts)$",
}
_NAMES_A_SERVER = re.compile(
    r"backends\.(?!sqlite)(?:postg|mysql|oracle)|(?:postgres|mysql|mariadb|mssql)[\w+]*://[^'\"\s]"
    r"|(?:adapter:|provider *=) *\"?(?:postg|mysql|trilogy|sqlserver|mongodb|cockroach)"
)
_OUTSIDE_THE_CHECKOUT = re.compile(
    r"""sqlite\w*:////|file:/|['" ][/~][\w./-]*\.(?:db|sqlite3?)\b|expanduser|\.home\(\)|['"]/(?:var|tmp|data|srv)\b"""
)
_READS_DATABASE_URL_UNNAMED = re.compile(
    r"dj_database_url\.config|env\.db(?:_url)?\(\s*(?:\)|default)|adapter:"
)
_TAKES_ANOTHER_ADDRESS = re.compile(
    r"set_main_option|get_url|environ|getenv|settings|current_app|DATABASE_UR"
)


class Migration(NamedTuple):
    command: str
    file: str


def is_only_a_migration(command: str) -> bool:
    return bool(_MIGRATES.search(_BETWEEN_STEPS.split(command)[-1]))


def migrates(command: str) -> bool:
    return bool(_MIGRATES.search(command))


def without_migrations(command: str) -> str:
    """The command without the steps that migrate before its last."""
    step = rf"[^;&|'\"]*(?:{_MIGRATES.pattern})[^;&|'\"]*(?:&&|;)\s*"
    return re.sub(step, lambda match: " " if match[0].startswith(" ") else "", command)


def _migration_of(part: Part) -> Migration | None:
    folder = part.folder
    if part.ecosystem == "Ruby" and folder.has("bin/rails") and folder.has("config/database.yml"):
        return Migration("bin/rails db:prepare", "config/database.yml")
    if part.ecosystem == "Node" and any(name.startswith("prisma/migrations/") for name in folder.names()):
        runner = {"npm": "npx --no", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bun run"}
        return Migration(
            f"{runner[node.package_manager(folder)]} prisma migrate deploy", "prisma/schema.prisma"
        )
    if part.ecosystem != "Python":
        return None
    if "django" in folder.text("manage.py").lower():
        return Migration(among_its_packages(part, "python manage.py migrate --noinput"), "manage.py")
    if folder.has("migrations/alembic.ini") and (flask := dev_servers.flask_of(folder)):
        return Migration(among_its_packages(part, f"{flask[0]} db upgrade"), "migrations/alembic.ini")
    if folder.has("alembic.ini"):
        return Migration(among_its_packages(part, "alembic upgrade head"), "alembic.ini")
    return None


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*(?:#|//).*", "", text)


def _configuration_of(part: Part) -> str:
    """The text of the files that may say which database it has."""
    folder = part.folder
    pattern = re.compile(_CONFIGURATION.get(part.ecosystem, "^$"))
    names = [name for name in folder.names() if name.count("/") <= 3 and pattern.search(name)]
    own = [name for name in names if not re.search(r"test|prod|docs?/|examples?/", name)]
    if folder.has("alembic.ini") and not _alembic_is_told_its_address(folder, own):
        own = ["alembic.ini"]
    if folder.has("manage.py"):
        own = [name for name in own if re.search("settings|config", name)] or own
    return _without_comments("\n".join(map(folder.text, own[:40])))


def _alembic_is_told_its_address(folder: Folder, names: list[str]) -> bool:
    scripts = [_without_comments(folder.text(name)) for name in names if name.endswith("env.py")]
    return any(map(_TAKES_ANOTHER_ADDRESS.search, scripts))


def is_its_own(part: Part, addresses: Addresses) -> bool:
    """Whether each worktree has a database of its own for this part."""
    if addresses.shared_databases:
        return False
    text = _configuration_of(part)
    for name, redirection in addresses.own.items():
        is_named = re.search(rf"(?i)\b{name}\b", text)
        is_read = is_named or (name == "DATABASE_URL" and _READS_DATABASE_URL_UNNAMED.search(text))
        if databases.is_of_a_database(redirection) and is_read:
            return True
    return "sqlite" in text and not _NAMES_A_SERVER.search(text) and not _OUTSIDE_THE_CHECKOUT.search(text)


def job_of(part: Part, addresses: Addresses) -> Service | None:
    folder = part.folder
    migration = _migration_of(part)
    if migration is None:
        return None
    line = folder.line(migration.command, migration.file)
    if not is_its_own(part, addresses):
        folder.project.note(
            f"`{line.command}` was not drafted: the worktrees may share that database. Give each its own under [env]."
        )
        return None
    if not written.is_safe(folder.project, line, line.command):
        return None
    job = Service("migrate", line.command, line.source, folder.path, more_keys={"once": True})
    declare_data(job, part, addresses)
    return job


def declare_data(migrating: Service, part: Part, addresses: Addresses) -> None:
    """The SQLite file that the configuration names is data of the service that makes it."""
    names = set(re.findall(r"""['"/](\w[\w-]*\.(?:db|sqlite3?))['"]""", _configuration_of(part)))
    if len(names) == 1 and not addresses.own and not any(map(part.folder.has, names)):
        migrating.more_keys["data"] = list(names)
