"""Giving a command the worktree's port, in the way that its server takes one."""

import re
from typing import NamedTuple


class Server(NamedTuple):
    program: str
    """A pattern for the words that start it."""
    option: str = "--port $PORT"
    """Empty if it reads the variable PORT."""
    takes_the_last: bool = False
    """Whether a later option overrules an earlier one."""


_ALONE = r"(?=\s*$|\s+-)"
_SERVERS = (
    Server(rf"vite(?: (?:dev|serve|preview)\b|{_ALONE})", takes_the_last=True),
    Server(rf"next(?: (?:dev|start)\b|{_ALONE})", "", takes_the_last=True),
    Server(rf"nux[ti](?: dev\b|{_ALONE})"),
    Server(r"(?:astro|vitepress|vuepress|wrangler|wrangler pages|react-router|svelte-kit|rsbuild) dev\b"),
    Server(r"remix vite:dev\b|gatsby develop\b|docusaurus start\b|storybook dev\b|start-storybook\b"),
    Server(r"(?:ng|vue-cli-service|webpack|webpack-cli|rspack|ember|jekyll) serve\b|webpack-dev-server\b"),
    Server(r"parcel(?! (?:build|watch)\b)(?= |$)|http-server\b|eleventy(?=.* --serve)|hugo server?\b"),
    Server(r"(?:react-scripts|craco|react-app-rewired) start\b", ""),
    Server(r"(?:manage\.py|django-admin) runserver(?:_plus)?\b", "$PORT"),
    Server(r"http\.server\b", "$PORT"),
    Server(r"flask(?: --?[\w-]+(?:[ =][\w.:/\"'()]+)?)*? run\b|fastapi (?:dev|run)\b|uvicorn\b|daphne\b"),
    # An option overrules the `bind` of a configuration file, which the variable does not.
    Server(r"(?:gunicorn|hypercorn)\b", "--bind 127.0.0.1:$PORT"),
    Server(r"mkdocs serve\b", "--dev-addr 127.0.0.1:$PORT"),
    Server(r"streamlit run\b", "--server.port $PORT"),
    Server(r"rails s(?:erver)?\b|puma\b|rackup\b|unicorn\b|thin start\b", "-p $PORT"),
    Server(r"artisan serve\b", "--port=$PORT"),
    Server(r"php -S\b", ""),
    Server(r"(?:redis|valkey)-server\b"),
)
_USUAL_PORTS = {
    r"runserver|uvicorn|gunicorn": 8000,
    r"\bflask\b.* run\b": 5000,
    r"\brails s(?:erver)?\b": 3000,
    r"(?:redis|valkey)-server": 6379,
}
_PORT_IN_ITS_OWN_FILE = re.compile(r"\bbin/(?:vite dev|(?:webpack|shakapacker)-dev-server)\b")
_PUBLISHES_A_FIXED_PORT = re.compile(r"--port[ =]\d|\bdocker[ -]compose .*\bup\b|\bdocker run .*-p \d")
_SEPARATOR = re.compile(r"(\s*(?:&&|\|\|?|;|\s&(?!>))\s*|\s+\d?>.*|\s+#.*)")
_SETS_THE_VARIABLE = re.compile(
    r"""\b(?:unset PORT|(?:export|set) PORT=["']?\d+["']?)\s*(?:&&|;)\s*"""
    r"""|(?<![\w-])PORT=["']?\d+["']?\s*(?:&&|;|\s)\s*|(?<=\benv )-u PORT\s+"""
)
_HOST = r"(?:tcp://)?(?:[\w.-]*|\[[:\w]*\]):"
_FIXED_OPTION = re.compile(
    rf"""((?<!\S)(?:(?:--port|--server\.port|-p)[ =]?|(?:--bind|--listen|--dev-addr|-[blaS])[ =]["']?{_HOST}))"""
    r"\d{2,5}\b"
)
_FIXED_ARGUMENT = re.compile(rf"(\s(?:{_HOST})?)\d{{2,5}}(?!\S)")
_USES_THE_VARIABLE = re.compile(r"\$\{?PORT\b")


class Ported(NamedTuple):
    command: str
    listens: bool
    """Whether that is known. Any other program may listen too."""
    option_that_overrules: str = ""
    """Added to the command as it was written, this has the same effect."""


def _starts(server: Server, step: str) -> bool:
    return bool(re.search(rf"(?:^|[\s/])(?:{server.program})(?![\w./-])", step))


def usual_port(command: str) -> int | None:
    """Where a back end listens if it is run as it is written. A front end may name that port."""
    for program, port in _USUAL_PORTS.items():
        if re.search(program, command):
            fixed = re.search(r"(?:PORT=|--port[ =]|-p |runserver |:)(\d{4,5})\b", command)
            return int(fixed[1]) if fixed else port
    return None


def has_a_port_of_its_own(command: str) -> bool:
    """For a command that is given none."""
    return bool(_PORT_IN_ITS_OWN_FILE.search(command) or _PUBLISHES_A_FIXED_PORT.search(command))


def with_own_port(command: str, *, is_a_server: bool = False) -> Ported:
    """`is_a_server` says that the command listens, even if its program is in no row of the table."""
    if _PORT_IN_ITS_OWN_FILE.search(command):
        return Ported(command, listens=False)
    freed = _SETS_THE_VARIABLE.sub("", command)
    pieces = _SEPARATOR.split(freed)
    for position in reversed(range(0, len(pieces), 2)):
        for server in _SERVERS:
            if _starts(server, pieces[position]):
                pieces[position] = _given_the_port(server, pieces[position])
                is_last = position == len(pieces) - 1
                can_overrule = server.takes_the_last and is_last and freed == command
                return Ported("".join(pieces), True, "--port $PORT" if can_overrule else "")
    if is_a_server or _USES_THE_VARIABLE.search(freed) or re.search(r"(?<![\w-])PORT=\d", command):
        pieces[-1] = _FIXED_OPTION.sub(r"\1$PORT", pieces[-1])
        return Ported("".join(pieces), listens=True)
    return Ported(command, listens=False)


def _given_the_port(server: Server, step: str) -> str:
    fixed = _FIXED_ARGUMENT if server.option == "$PORT" else _FIXED_OPTION
    step = fixed.sub(r"\1$PORT", step)
    if _USES_THE_VARIABLE.search(step) or not server.option:
        return step
    # The step may be the end of `sh -c '…'`.
    if (step[-1] in "'\"" and step.count(step[-1]) % 2 == 1) or re.search(r"\bsh -c ['\"]", step):
        return f"{step[:-1]} {server.option}{step[-1]}"
    return f"{step} {server.option}"
