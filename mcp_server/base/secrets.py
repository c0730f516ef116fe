"""What is secret: the one list of values to keep out of records, logs, commits and requests to models.

`Host.secrets` makes the list. A value is on it if it belongs to a secret-named variable, to a provider's key
variable, or to a secret file in the workspace, or if a command gives it to a secret-named variable or option.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from mcp_server.base import dotenv_readings, masking
from mcp_server.base.masking import SHORTEST_SECRET as SHORTEST_SECRET
from mcp_server.base.masking import is_secret_name as is_secret_name
from mcp_server.base.token_shapes import MASK as MASK

_DOTENV_FILE = re.compile(r"\.env(?:[._-].+)?|.+\.env|\.envrc|\.dev\.vars|\.flaskenv", re.IGNORECASE)
_OTHER_SECRET_FILE = re.compile(
    r"\.(?:npmrc|pypirc|netrc|pgpass|htpasswd|git-credentials|my\.cnf|s3cfg|vault-token)|id_(?:rsa|dsa|ecdsa|ed25519)"
    r"|.+\.(?:pem|key|p12|pfx|p8|jks|keystore|tfvars|tfstate|tfstate\.backup)|kubeconfig"
    r"|\.?(?:secrets?|credentials|client_secret.*|service[_-]?account.*)\.(?:json|ya?ml|toml|ini|properties)",
    re.IGNORECASE,
)
_SAMPLE_FILE = re.compile(r"(?:^|[._-])(?:example|sample|template|dist|defaults?)(?:$|[._-])", re.IGNORECASE)

_PLACES_OF_UNNAMED = (
    (re.compile(r"(?i)\.netrc"), re.compile(r"""(?<!\S)(?:password|account)\s+"?([^\s"]+)""")),
    (re.compile(r"(?i)\.pgpass"), re.compile(r"(?m)^(?!#)(?:[^:\n]*:){4}([^\r\n]+)")),
    # Rails' master.key and Vault's token are the file's one word.
    (re.compile(r"(?i).+\.key|\.vault-token"), re.compile(r"\A\s*(\S+)\s*\Z")),
)
"""The name of a secret file, and where its format puts a secret."""

_STANDS_FOR_A_VALUE = re.compile(r"\$[{(].*[})]|\$[A-Z_]+|<.*>")
"""What a loader expands, or a person is to fill in, is no secret itself."""

_STOCK_PASSWORDS = ("password", "secret", "postgres", "changeme", "example", "minioadmin", "development")
"""What images and tutorials ship with. They protect nothing, and are ordinary words in output."""


def is_secret_file(path: str) -> bool:
    """Whether a file of this name exists to hold secrets. `.env.example` and its like do not."""
    name = os.path.basename(path)
    is_named = _DOTENV_FILE.fullmatch(name) or _OTHER_SECRET_FILE.fullmatch(name)
    return bool(is_named) and not _SAMPLE_FILE.search(name)


def is_plain_word(value: str) -> bool:
    """Whether a secret could also stand innocently in prose or code, as `swordfish` or `123456` could."""
    return len(value) < 12 and (value.isdigit() or (value.isalpha() and value[1:].islower()))


@dataclass(frozen=True)
class Secrets:
    values: tuple[str, ...] = ()
    """Longest first, so that a secret which holds another is hidden whole."""

    @classmethod
    def of(cls, values: Iterable[str]) -> "Secrets":
        kept = {
            value
            for value in values
            if len(value) >= SHORTEST_SECRET and value.lower() not in _STOCK_PASSWORDS
        }
        return cls(tuple(sorted(kept, key=lambda value: (-len(value), value))))

    def including(self, env: Mapping[str, str] = {}, commands: Iterable[str | None] = ()) -> "Secrets":
        """This list, and the secrets of a command's own variables and text."""
        values = [*self.values, *in_variables(env)]
        for command in commands:
            if command:
                values += written_in(command)
        return Secrets.of(values)

    def hide(self, text: str) -> str:
        """For commands and their output: hide every listed value and vendors' tokens, and guess at nothing."""
        for value in self.values:
            text = text.replace(value, MASK)
        return masking.mask_shapes(text)

    def hide_distinctive(self, text: str, *, keep_lines: bool = False) -> str:
        """As `hide`, but for plain words. With `keep_lines`, what follows a secret keeps its line number."""
        for value in self.values:
            if not is_plain_word(value):
                text = text.replace(value, masking.mask_for(value, keep_lines=keep_lines))
        return masking.mask_shapes(text, keep_lines=keep_lines)

    def mask(self, text: str, *, keep_lines: bool = False) -> str:
        """For prose and code: also hide `password: X` and its like, but a plain word only in such a place."""
        return masking.mask_assignments(self.hide_distinctive(text, keep_lines=keep_lines))

    def mask_command(self, command: str) -> str:
        return self.mask(self.hide(command))

    def mask_data(self, data: Any) -> Any:
        """A copy of JSON data, with `mask` applied to each text and the secret-named fields hidden."""
        if isinstance(data, str):
            return self.mask(data)
        if isinstance(data, list):
            return [self.mask_data(item) for item in data]
        if isinstance(data, dict):
            return {name: self._mask_field(name, value) for name, value in data.items()}
        return data

    def _mask_field(self, name: str, value: Any) -> Any:
        if isinstance(value, str) and _is_secret_field(name, value):
            return MASK
        return self.mask_data(value)

    def found_in(self, text: str) -> bool:
        """Whether `text` holds a listed value. A plain word is no evidence."""
        return any(value in text for value in self.values if not is_plain_word(value))

    def lines(self) -> list[bytes]:
        """Each secret, or the long lines of one that has several: git searches and patches line by line."""
        lines: list[str] = []
        for value in self.values:
            parts = [part.strip() for part in value.splitlines()]
            if len(parts) == 1:
                lines += parts
            else:
                lines += [part for part in parts if len(part) >= 20 and not part.startswith("-----")]
        return [os.fsencode(line) for line in lines if line and not is_plain_word(line)]


def _is_secret_field(name: str, value: str) -> bool:
    return is_secret_name(name, any_key=name.isupper()) and bool(value) and not masking.is_placeholder(value)


def in_variables(variables: Mapping[str, str], key_variables: Collection[str] = ()) -> Iterator[str]:
    """The values of secret-named variables and of `key_variables`, and the passwords and tokens inside any."""
    for name, value in variables.items():
        yield from _in_variable(name, value)
        if name in key_variables:
            yield value.strip()


@lru_cache(maxsize=4096)
def _in_variable(name: str, value: str) -> tuple[str, ...]:
    inside = (*masking.url_passwords(value), *masking.TOKEN.findall(value))
    if is_secret_name(name):
        return (value.strip(), *inside)
    return inside


def written_in(text: str) -> list[str]:
    """The values that a command or a file gives to secret-named variables and options, and its URLs' passwords."""
    assigned = [text[start:end] for start, end in masking.assigned_secrets(text)]
    return assigned + masking.url_passwords(text)


def _unnamed_in(name: str, text: str) -> list[str]:
    """The secrets that a file's own format marks, with no `NAME=` before them."""
    for file_name, place in _PLACES_OF_UNNAMED:
        if file_name.fullmatch(name):
            return place.findall(text)
    return []


def in_secret_file(name: str, text: str, key_variables: Collection[str] = ()) -> list[str]:
    """The secrets in the text of a secret file."""
    if not _DOTENV_FILE.fullmatch(name):
        return [*written_in(text), *_unnamed_in(name, text)]
    values: list[str] = []
    for variable, value in dotenv_readings.every_reading(text):
        values.extend(in_variables({variable: value}, key_variables))
    return [value for value in values if not _STANDS_FOR_A_VALUE.fullmatch(value)]
