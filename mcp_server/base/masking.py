"""Keeps secrets out of what is stored. Every pattern here runs in linear time."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "***"
SHORTEST_SECRET = 6
"""A shorter value (`1`, `true`) is not searched for: masking it would mangle ordinary output."""

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:(?:api|access|secret|private|auth|signing|encryption|master|license)_?key"
    r"|token|secret|pass|passphrase|credentials?)(?:$|[_.-])|passw(?:or)?d|[_-](?:key|pwd|pat|auth)$"
    r"|(?:token|secret|pgpass|authorization)$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(?:file|path|dir|id|name|env|type|limit|count|budget)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]{0,256}+:)([^\s/]{1,512})(?=@)")
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{3,80}+)(=|["']\s{0,4}:\s{0,4}(?=["'])|\s{0,4}[:=]\s{0,4}(?=["']))"""
    r"""("[^"\n]{1,512}+"|'[^'\n]{1,512}+'|[^\s"'&;,`]++)"""
)
_TOKEN = re.compile(
    r"(?<![\w-])(?:sk-[\w-]{20,}+|[sr]k_(?:live|test)_\w{16,}+|gh[pousr]_\w{30,}+|github_pat_\w{30,}+"
    r"|glpat-[\w-]{20,}+|xox[abprs]-[\w-]{10,}+|AKIA[0-9A-Z]{16}|AIza[\w-]{35}|(?:npm|hf)_[A-Za-z0-9]{30,}+"
    r"|eyJ[\w-]{10,}+\.[\w-]{10,}+\.[\w-]{10,}+)"
    r"|(?<=[Bb]earer )(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{16,}+"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[\w\s+/=:,\\]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
    re.ASCII,
)
_PLACEHOLDER = re.compile(r"[$<{%*=]|\.\.\.|…|(?:true|false|null|none)$", re.IGNORECASE)


def is_secret_name(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return bool(_SECRET_NAME.search(spaced)) and not _NAMES_A_PLACE.search(spaced)


def secrets_in(environment: Mapping[str, str]) -> list[str]:
    """The values of secret-named variables and the URL passwords and tokens in any, longest first."""
    found = {value for name, value in environment.items() if is_secret_name(name)}
    found.update(password for value in environment.values() for password in _url_passwords(value))
    found.update(match[0] for value in environment.values() for match in _TOKEN.finditer(value))
    return sorted((value for value in found if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def secrets_written_in(command: str) -> list[str]:
    """The values that a command gives to secret-named variables and options, and its URLs' passwords."""
    assigned = (match[3].strip("\"'") for match in _ASSIGNMENT.finditer(command) if _assigns_secret(match))
    return [*assigned, *_url_passwords(command)]


def _url_passwords(text: str) -> list[str]:
    """But for one that is also the user's name (`postgres:postgres`), which is an ordinary word in output."""
    return [m[2] for m in _URL_PASSWORD.finditer(text) if f"{m[2]}:" != m[1] and not _PLACEHOLDER.match(m[2])]


def _assigns_secret(match: re.Match[str]) -> bool:
    # A value that runs a command is code, which whoever reads or approves it must see.
    value = match[3].strip("\"'")
    return is_secret_name(match[1]) and not (_PLACEHOLDER.match(value) or "$(" in value or "`" in value)


def _mask_assignment(match: re.Match[str]) -> str:
    name, joint, value = match.groups()
    if not _assigns_secret(match):
        # The value may be a URL with a query of its own; one level is enough.
        return name + joint + re.sub(r"([?#])([\w.-]{3,80}+)=([^&]++)", _mask_parameter, value)
    quote = value[0] if value[0] in "\"'" else ""
    return f"{name}{joint}{quote}{MASK}{quote}"


def _mask_parameter(match: re.Match[str]) -> str:
    return f"{match[1]}{match[2]}={MASK}" if is_secret_name(match[2]) else match[0]


def mask_text(text: str, secrets: list[str] | None = None) -> str:
    """Hide the given values, URL passwords, secret-named assignments and well-known token shapes."""
    for secret in secrets or ():
        text = text.replace(secret, MASK)
    text = _URL_PASSWORD.sub(lambda m: m[0] if _PLACEHOLDER.match(m[2]) else m[1] + MASK, text)
    return _ASSIGNMENT.sub(_mask_assignment, _TOKEN.sub(MASK, text))


def mask_data(data: Any, secrets: list[str] | None = None) -> Any:
    """A masked copy of JSON data."""
    if isinstance(data, str):
        return mask_text(data, secrets)
    if isinstance(data, list):
        return [mask_data(item, secrets) for item in data]
    if isinstance(data, dict):
        return {
            key: MASK if isinstance(value, str) and is_secret_name(key) else mask_data(value, secrets)
            for key, value in data.items()
        }
    return data
