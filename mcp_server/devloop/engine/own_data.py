"""Whether the service of an L2 run has its data to itself. Probes write and delete, so only then are they sent."""

import re
from contextlib import suppress
from pathlib import Path

from mcp_server.base import limited_files
from mcp_server.base.errors import MoorageError
from mcp_server.base.secrets import is_secret_file
from mcp_server.devloop.engine import project_defaults, session, worktrees
from mcp_server.devloop.state import Job
from mcp_server.devloop.store.loops import Loop
from mcp_server.vcs import objects
from mcp_server.workspaces.settings import Service

_OWN = re.compile(r"MOORAGE_WORKSPACE|DEVLOOP_DATA|\$\{[\w-]+\.(?:port|url)\}")
_ADDRESS = re.compile(
    r"\b(?:postgres|mysql|mariadb|mongodb|redis|amqp|mssql|sqlserver|libsql)[\w+]*://|jdbc:(?!h2:mem|sqlite:[^/])"
    r"|sqlite[\w+]*:////"
)
_NAME_OF_A_PLACE = re.compile(
    r"(?:\w+_)?(?:DB|DATABASE|PG|POSTGRES|MYSQL|MONGO|MONGODB|REDIS)_?(?:URL|URI|DSN|HOST|PORT|NAME|DATABASE|DB|PATH)"
)
_LOCAL_FILE = re.compile(r"(?:sqlite[\w+]*:///|file:)?(?:[\w.][\w./-]*\.(?:db|sqlite3?|json)|:memory:)")
_FILE_OUTSIDE = re.compile(
    r"(?:sqlite[\w+]*:///|file:)?(?:/|~|\$\{?HOME\b|(?:\S*/)?\.\./)\S*\.(?:db|sqlite3?)(?:\?\S*)?"
)
_ASSIGNMENT = re.compile(r"""(\w+)[ \t]*=[ \t]*["']?([^\s"']+)""")
_DATABASE_SERVERS = [b"postgres", b"psycopg", b"mysql", b"mongodb", b"mongoose", b"redis://", b"sqlserver"]
_PROSE_OR_LOCK = re.compile(r"\.(?:md|rst|lock|sum)$|-lock\.(?:json|yaml)$")


def doubt(loop: Loop, job: Job) -> str | None:
    """Why the service that `job` runs may share data with anything else. It quotes no value."""
    for started in job.services:
        if started.was_running:
            return f"the service {started.name} was running before the loop asked for it"
    settings = project_defaults.in_force(loop.host, loop.state.project_id).settings
    service = None
    if not loop.state.commands.serve:
        service = settings.services.get(loop.state.project_service or "")
    command = service.command if service else job.command
    given = {**loop.host.environment, **settings.env, **(service.env if service else {})}
    given.update(_ASSIGNMENT.findall(command))
    from_files = [(name, value) for name, value in _env_files(loop, service) if name not in given]
    places = [
        (name, value) for name, value in [*from_files, *given.items()] if _is_place_of_data(name, value)
    ]
    shared = _shared_among(places)
    if shared:
        return f"{shared[0]} names a database that may not be this worktree's own"
    words = re.sub("[\"']", "", command).split()
    if any(_is_elsewhere(re.sub(r"^[\w-]+=", "", word)) and not _OWN.search(word) for word in words):
        return "its command names a database that may not be this worktree's own"
    if any(_OWN.search(value) for _, value in places) or re.search("MOORAGE_WORKSPACE|DEVLOOP_DATA", command):
        return None
    if service and (places or service.data):
        return None
    if service:
        return f"nothing in .moorage.toml says that the data of {loop.state.project_service} is this worktree's own"
    return _doubt_from_the_code(loop)


def _env_files(loop: Loop, service: Service | None) -> list[tuple[str, str]]:
    """The assignments of every `.env` file that the service may read, since which one it does read is unknown."""
    root = Path(worktrees.under_test(loop).root or "")
    files = list(root.glob(".env*"))
    if service:
        files += (root / service.cwd).glob(".env*")
    else:  # A serve command may change into a folder.
        files += root.glob("*/.env*")
    assignments = []
    for file in sorted(files):
        if is_secret_file(file.name):
            with suppress(OSError, ValueError, MoorageError):
                text = re.sub(r"(?m)^\s*#.*", "", limited_files.read_text(file))
                assignments += _ASSIGNMENT.findall(text.replace(f"{root}/", ""))
    return assignments


def _is_elsewhere(value: str) -> bool:
    """Whether it is the address of a database server, or a database file outside the worktree."""
    if _LOCAL_FILE.fullmatch(value) and "../" not in value:
        return False
    return bool(_ADDRESS.search(value) or _FILE_OUTSIDE.fullmatch(value))


def _is_place_of_data(name: str, value: str) -> bool:
    return bool(value and (_is_elsewhere(value) or _NAME_OF_A_PLACE.fullmatch(name)))


def _is_file_of_the_worktree(name: str, value: str) -> bool:
    return bool(_LOCAL_FILE.fullmatch(value)) and "../" not in value and not name.endswith("HOST")


def _shared_among(places: list[tuple[str, str]]) -> list[str]:
    """`DB_HOST` and `DB_NAME` name one database together, which is the worktree's own if either of them says so."""
    own_families = {_family(name) for name, value in places if _OWN.search(value)}
    return [
        name
        for name, value in places
        if not (_OWN.search(value) or _is_file_of_the_worktree(name, value))
        and (_is_elsewhere(value) or _family(name) not in own_families)
    ]


def _family(name: str) -> str:
    return re.sub(r"_?(?:HOST|PORT|NAME|DATABASE|DB)$", "", name)


def _doubt_from_the_code(loop: Loop) -> str | None:
    """Code that knows of a database server, and of no place of its own, may have the server's address written in."""

    def code_holding(texts: list[bytes]) -> list[str]:
        paths = objects.files_holding(session.repository(loop), loop.state.root.head, texts)
        return sorted(path for path in paths if not _PROSE_OR_LOCK.search(path))

    naming_a_server = code_holding(_DATABASE_SERVERS)
    if naming_a_server and not code_holding([b"MOORAGE_WORKSPACE", b"DEVLOOP_DATA"]):
        return f"{naming_a_server[0]} names a database server, and nothing gives this worktree a database of its own"
    return None
