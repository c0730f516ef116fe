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
_LOOKS_RANDOM = re.compile(r"(?=.*\d)[\w+/=-]{16,}")
_END_OF_VALUE = re.compile(r"[ \t]*(?:$|[\r\n#`\"'])")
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
    passwords = []
    for user_and_colon, password in _URL_PASSWORD.findall(text):
        if user_and_colon != f"{password}:" and not is_placeholder(password):
            passwords.append(password)
    return passwords


def assigned_secrets(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each literal value that `text` gives to a secret-named variable, option or field."""
    position = 0
    while assignment := _NAME_AND_JOINT.search(text, position):
        position = assignment.end()
        if not is_secret_name(assignment["name"]):
            continue
        value = _VALUE.match(text, position)
        if not value:
            continue
        is_quoted = value[0].startswith(('"', "'"))
        if _is_literal_secret(text, assignment, value):
            quote_length = 1 if is_quoted else 0
            yield value.start() + quote_length, value.end() - quote_length
        if not is_quoted:  # The search goes on inside quotes, which may hold assignments of their own.
            position = value.end()


def _is_literal_secret(text: str, assignment: re.Match[str], written: re.Match[str]) -> bool:
    """Tells a secret from code (`token=get_token(request)`, `password: str`) and from prose."""
    name = assignment["name"]
    joint = assignment["joint"]
    value = written[0].strip("\"'")
    if is_placeholder(value) or _RUNS_CODE.search(value):
        return False
    # `sort_key="name"` is no secret, but `STRIPE_KEY=…` is, and so is a key that looks random.
    if not (name.isupper() or is_secret_name(name, any_key=False) or _LOOKS_RANDOM.fullmatch(value)):
        return False
    is_quoted = written[0] != value
    if is_quoted:
        return joint == "=" or (len(value) >= SHORTEST_SECRET and value.count(" ") < 2)
    following = text[written.end() : written.end() + 80]
    if following.startswith("(") or "[" in value or "<" in value:
        return False
    if joint == "=":
        return _is_secret_after_bare_equals(name, value, following)
    return _is_secret_after_other_joint(name, joint, value, following)


def _is_secret_after_bare_equals(name: str, value: str, following: str) -> bool:
    """For `name=value` with no quotes: a variable, an option, or a keyword argument in code."""
    if name.isupper() or name.startswith("-"):
        return True
    is_argument = following.startswith((",", ")")) or "." in value or is_secret_name(value)
    return not (is_argument and _IDENTIFIER.fullmatch(value))


def _is_secret_after_other_joint(name: str, joint: str, value: str, following: str) -> bool:
    """For `name: value`, `name = value` and their like, with no quotes: settings, code or prose."""
    if len(value) < SHORTEST_SECRET or _TYPE_OR_REMARK.fullmatch(value.rstrip(".")):
        return False
    names_a_password = "pass" in name.lower()
    if value.isdigit():
        return names_a_password
    if not _IDENTIFIER.fullmatch(value):
        is_word_of_prose = value[-1] in ".:?" and _IDENTIFIER.fullmatch(value[:-1].replace("-", ""))
        return value.isascii() and not is_word_of_prose
    is_attribute = "." in value
    is_long_run_of_letters = value.isalpha() and len(value) >= 16
    is_assigned_in_code = "=" in joint and not is_long_run_of_letters and not names_a_password
    last_part_of_name = name.rpartition(".")[2]
    names_a_variable = value.lower().endswith(last_part_of_name.lower()) and value[0].islower()
    if is_attribute or is_assigned_in_code or names_a_variable:
        return False
    # A bare word is a value only where it ends a line of YAML, headers or an INI file.
    return bool(_END_OF_VALUE.match(following))


def mask_for(secret: str, *, keep_lines: bool) -> str:
    """What is shown in a secret's place. With `keep_lines`, it has as many lines as the secret."""
    if not keep_lines:
        return MASK
    return MASK + f"\n{MASK}" * secret.count("\n")


def mask_shapes(text: str, *, keep_lines: bool = False) -> str:
    """Hide vendors' tokens and private keys. With `keep_lines`, what follows a key keeps its line number."""
    if token_shapes.PRIVATE_KEY_MARK in text:
        text = _PRIVATE_KEY.sub(lambda key: mask_for(key[0], keep_lines=keep_lines), text)
    return _BASIC_LOGIN.sub(MASK, TOKEN.sub(MASK, text))


def mask_tokens_and_key_material(text: str) -> str:
    """As `mask_shapes`, for a person who approves: a short line dressed up as part of a key could be a command."""
    text = _PRIVATE_KEY.sub(lambda key: re.sub(r"[A-Za-z0-9+/=]{40,}", MASK, key[0]), text)
    return TOKEN.sub(MASK, text)


def mask_assignments(text: str) -> str:
    """Hide URLs' passwords, and the literal values of secret-named variables, options and fields."""
    text = _URL_PASSWORD.sub(_masked_login, text)
    kept = []
    position = 0
    for start, end in assigned_secrets(text):
        if start >= position:
            kept.append(text[position:start])
            position = end
    return MASK.join([*kept, text[position:]])


def _masked_login(login: re.Match[str]) -> str:
    user_and_colon, password = login.groups()
    if is_placeholder(password):
        return login[0]
    return f"{user_and_colon}{MASK}"
