"""Recognising secrets in text by their surroundings: `password: X`, a URL's password, a vendor's token.

Features do not use this module. They ask the host for its `Secrets` (secrets.py), which adds the values that
are known to be secret. Every pattern here runs in linear time.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from mcp_server.base import token_shapes
from mcp_server.base.token_shapes import MASK

SHORTEST_SECRET = 6
"""A shorter value (`1`, `true`) is not searched for: masking it would mangle ordinary output."""

_SECRET_NAME = re.compile(
    r"(?:^|[_.-])(?:(?:api|access|secret|private|auth|signing|encryption|master|license)_?key"
    r"|api-key|token|secret|pass|passphrase|credentials?)(?:$|[_.-])|passw(?:or)?d|[_-](?:pwd|pat|auth)$"
    r"|(?:token|secret|pgpass|authorization)$",
    re.IGNORECASE,
)
_ANY_KEY = re.compile(r"(?<!public)(?<!publishable)[_-]key$", re.IGNORECASE)
_NAMES_A_PLACE = re.compile(r"_(?:file|path|dir|id|name|env|type|limit|count|budget)$", re.IGNORECASE)

_URL_PASSWORD = re.compile(r"(?<=://)([^\s/:@]{0,256}+:)([^\s/]{1,512})(?=@)")
TOKEN = re.compile(token_shapes.TOKEN + r"|(?<=[Bb]earer )(?=[\w.~+/=-]{0,64}\d)[\w.~+/=-]{16,}+", re.ASCII)
_PRIVATE_KEY = re.compile(token_shapes.PRIVATE_KEY, re.ASCII)
_BASIC_LOGIN = re.compile(r"(?<=[Aa]uthorization: Basic )[A-Za-z0-9+/=]{8,}+")

_NAME_AND_JOINT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{3,80}+)(?P<joint>["']?\]?[ \t]{0,40}+(?::=|=>|[:=])[ \t]{0,40}+)"""
)
_VALUE = re.compile(r""""[^"\n]{1,512}+"|'[^'\n]{1,512}+'|[^\s"'&;,`()]++""")
_PLACEHOLDER = re.compile(r"[$<{%*=:>|!(\[]|\.\.\.|…|(?:true|false|null|none|nil|undefined)$", re.IGNORECASE)
_RUNS_CODE = re.compile(r"^\s|\$\(|`|\s[;&|]|[;&|]\s")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z_.]*+|[A-Za-z_]\w*+(?:\.[A-Za-z_]\w*+)*\.[A-Za-z_]++", re.ASCII)
_TYPE_OR_REMARK = re.compile(
    r"(?:[A-Z]\w*)?(?:Str|String|Array|Bytes|Buffer|Key|Token|Type|Field|Credentials?|Provider|Config|Options)"
    r"|(?i:string|number|boolean|unknown|object|required|optional|missing|invalid|expired|inherit|hidden|redacted)"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str, *, any_key: bool = True) -> bool:
    """Whether a variable, option or field of this name holds a secret. `any_key` counts every `*_KEY`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    is_named = _SECRET_NAME.search(spaced) or (any_key and _ANY_KEY.search(spaced))
    return bool(is_named) and not _NAMES_A_PLACE.search(spaced)


def is_placeholder(value: str) -> bool:
    return bool(_PLACEHOLDER.match(value))


def url_passwords(text: str) -> list[str]:
    """But for one that is also the user's name (`postgres:postgres`), which is an ordinary word in output."""
    return [m[2] for m in _URL_PASSWORD.finditer(text) if f"{m[2]}:" != m[1] and not is_placeholder(m[2])]


def assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each literal value that `text` gives to a secret-named variable, option or field."""
    position = 0
    while assignment := _NAME_AND_JOINT.search(text, position):
        position = assignment.end()
        value = _VALUE.match(text, position) if is_secret_name(assignment["name"]) else None
        if value and _is_literal_secret(text, assignment, value):
            quotes = int(value[0][0] in "\"'")
            yield value.start() + quotes, value.end() - quotes
        position = value.end() if value and value[0][0] not in "\"'" else position


def _is_literal_secret(text: str, assignment: re.Match[str], match: re.Match[str]) -> bool:
    """Tells a secret from code (`token=get_token(request)`, `password: str`) and from prose."""
    name, joint, value = assignment["name"], assignment["joint"], match[0].strip("\"'")
    if is_placeholder(value) or _RUNS_CODE.search(value):
        return False
    # `sort_key="name"` is no secret, but `STRIPE_KEY=…` is, and so is a key that looks random.
    if not (
        name.isupper() or is_secret_name(name, any_key=False) or re.fullmatch(r"(?=.*\d)[\w+/=-]{16,}", value)
    ):
        return False
    if match[0] != value:
        return joint == "=" or (len(value) >= SHORTEST_SECRET and value.count(" ") < 2)
    following = text[match.end() : match.end() + 80]
    if following.startswith("(") or "[" in value or "<" in value:
        return False
    if joint == "=":
        is_argument = following.startswith((",", ")")) or "." in value or is_secret_name(value)
        return name.isupper() or name[0] == "-" or not (is_argument and _IDENTIFIER.fullmatch(value))
    if len(value) < SHORTEST_SECRET or _TYPE_OR_REMARK.fullmatch(value.rstrip(".")) or value.isdigit():
        return value.isdigit() and len(value) >= SHORTEST_SECRET and "pass" in name.lower()
    if not _IDENTIFIER.fullmatch(value):
        return value.isascii() and not (
            value[-1] in ".:?" and _IDENTIFIER.fullmatch(value[:-1].replace("-", ""))
        )
    # A bare word is a value only where it ends a line of YAML, headers or an INI file.
    is_code = "." in value or (
        "=" in joint and (not value.isalpha() or len(value) < 16) and "pass" not in name.lower()
    )
    names_a_variable = value.lower().endswith(name.rpartition(".")[2].lower()) and value[0].islower()
    return not (is_code or names_a_variable) and bool(re.match(r"[ \t]*(?:$|[\r\n#`\"'])", following))


def mask_shapes(text: str, *, keep_lines: bool = False) -> str:
    """Hide vendors' tokens and private keys. With `keep_lines`, what follows a key keeps its line number."""
    if token_shapes.PRIVATE_KEY_MARK in text:
        text = _PRIVATE_KEY.sub(lambda key: MASK + f"\n{MASK}" * (keep_lines * key[0].count("\n")), text)
    return _BASIC_LOGIN.sub(MASK, TOKEN.sub(MASK, text))


def mask_tokens_and_key_material(text: str) -> str:
    """As `mask_shapes`, for a person who approves: a short line dressed up as part of a key could be a command."""
    text = _PRIVATE_KEY.sub(lambda key: re.sub(r"[A-Za-z0-9+/=]{40,}", MASK, key[0]), text)
    return TOKEN.sub(MASK, text)


def mask_assignments(text: str) -> str:
    """Hide URLs' passwords, and the literal values of secret-named variables, options and fields."""
    text = _URL_PASSWORD.sub(lambda m: m[0] if is_placeholder(m[2]) else m[1] + MASK, text)
    kept, position = [], 0
    for start, end in assigned_secrets(text):
        if start >= position:
            kept.append(text[position:start])
            position = end
    return MASK.join([*kept, text[position:]])
