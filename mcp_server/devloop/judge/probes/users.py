"""Making users, in the way that the cases show."""

import re
from dataclasses import dataclass
from typing import Any

from mcp_server.devloop.judge.openapi import Document, Operation
from mcp_server.devloop.judge.probes.bodies import Bodies
from mcp_server.devloop.judge.probes.data import PASSWORD, Record, by_name, leaves, with_value
from mcp_server.devloop.judge.probes.exchanges import Exchange
from mcp_server.devloop.judge.probes.prober import MIN_SECRET_LENGTH, NOBODY, Call, CannotAsk, Prober, User
from mcp_server.devloop.judge.probes.schemas import body_fields

LOGIN = re.compile(r"log.?in|sign.?in|session|token|authenticate", re.I)
SIGN_UP_TRIES = 10


@dataclass(frozen=True)
class Credential:
    """How a token gets from an answer into a header."""

    issuer: Operation
    token_name: str
    header: str
    prefix: str
    """What stands before the token, such as "Bearer "."""


def _offered(answer: Exchange) -> Record:
    """The fields of an answer, and the cookies that it sets."""
    offered = by_name(answer.json)
    for name, value in answer.response_headers.items():
        if name.lower() == "set-cookie":
            for cookie in re.findall(r"(?:^|, )([^\s;,=]+=[^\s;,]*)", value):
                offered[f"Set-Cookie {cookie.partition('=')[0]}"] = cookie
    return offered


def _credential_in(document: Document, examples: list[Exchange], headers: set[str]) -> Credential | None:
    tokens: dict[str, tuple[Operation, str]] = {}
    for example in examples:
        operation = document.find(f"{example.method} {example.target}")
        if not operation or not example.succeeded:
            continue
        for header, text in example.headers.items():
            for token in sorted(tokens, key=len, reverse=True):
                if header.title() in headers and text.endswith(token):
                    return Credential(*tokens[token], header, text.removesuffix(token))
        for name, value in _offered(example).items():
            if isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH:
                tokens.setdefault(value, (operation, name))
    return None


class Users:
    def __init__(self, prober: Prober, bodies: Bodies, examples: list[Exchange]) -> None:
        self._prober = prober
        self._bodies = bodies
        document = prober.document
        headers = {"Authorization"}.union(*(operation.credentials for operation in document.operations))
        self._credential = _credential_in(document, examples, headers)
        if self._credential:
            prober.token_name = self._credential.token_name
        self._borrowed: dict[str, str] = {}
        for example in examples:
            if example.succeeded and not self._borrowed:
                self._borrowed = {
                    name: text for name, text in example.headers.items() if name.title() in headers
                }
        prober.secrets.update(text.rpartition(" ")[2] for text in self._borrowed.values() if text.strip())
        entrances = [operation for operation in document.operations if self._is_entrance(operation)]
        logins = [operation for operation in entrances if LOGIN.search(f"{operation.name} {operation.path}")]
        self.login = next(iter(logins), None)
        self.sign_up = next((operation for operation in entrances if operation not in logins), None)
        self._has_made_one = False

    def _is_entrance(self, operation: Operation) -> bool:
        if operation.method != "POST" or operation.credentials or "{" in operation.path:
            return False
        if self._credential and operation == self._credential.issuer:
            return True
        if re.search(r"reset|forgot", operation.path):
            return False
        return any(PASSWORD.search(field.name) for field in body_fields(self._prober.document, operation))

    @property
    def are_distinct(self) -> bool:
        """If not, every user has the credentials of one case, or none."""
        return bool(self.sign_up and self._credential)

    def make_distinct(self, letters: str) -> list[User]:
        if not self.are_distinct:
            raise CannotAsk("no case signs a user up and then sends that user's token")
        return self.make(letters)

    def make(self, letters: str) -> list[User]:
        """One new user for each letter."""
        return [self._make_one(f"user {letter}") for letter in letters]

    def _make_one(self, label: str) -> User:
        if not self.sign_up or not self._credential:
            return User("the cases' user", self._borrowed) if self._borrowed else NOBODY
        for _ in range(SIGN_UP_TRIES):
            body = self.sign_up_body()
            call = self._prober.call(self.sign_up, NOBODY, body=body)
            if call.succeeded or self._has_made_one:
                break
            self._bodies.skip_words()
        if not call.succeeded:
            raise CannotAsk(f"signing up was refused ({self._prober.describe(call)})")
        self._has_made_one = True
        user = User(label, values=by_name(call.json) | by_name(body))
        self.take_token(user, call)
        if not user.headers and self.login:
            self.take_token(user, self.log_in(user.values))
        if not user.headers:
            raise CannotAsk("a new user got no token")
        return user

    def sign_up_body(self) -> Record:
        """A password that must be repeated is the same in both fields."""
        assert self.sign_up
        body = self._bodies.valid(self.sign_up)
        passwords = [(place, value) for place, value in leaves(body) if PASSWORD.search(place[-1])]
        for place, _ in passwords[1:]:
            body = with_value(body, place, passwords[0][1])
        if passwords:
            self._prober.watch_for(passwords[0][1])
        return body

    def take_token(self, user: User, call: Call) -> None:
        """If the answer holds a token, the user sends that from now on."""
        if self._credential and call.succeeded:
            token = _offered(call).get(self._credential.token_name)
            if isinstance(token, str) and token:
                self._prober.secrets.add(token)
                user.headers = {self._credential.header: self._credential.prefix + token}

    def login_body(self, values: dict[str, Any]) -> Record:
        assert self.login
        body = self._bodies.valid(self.login)
        for place, value in list(leaves(body)):
            body = with_value(body, place, values.get(place[-1], value))
        return body

    def log_in(self, values: dict[str, Any]) -> Call:
        if not self.login:
            raise CannotAsk("the document has no operation for logging in with JSON")
        return self._prober.call(self.login, NOBODY, body=self.login_body(values))
