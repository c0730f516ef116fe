"""Sends the probes' requests, checks what holds for every answer, and keeps the report."""

import hashlib
import http.client
import json
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote, urlencode

from mcp_server.devloop.judge.openapi import Document, Operation
from mcp_server.devloop.judge.probes.data import PASSWORD, SECRET, Record, members
from mcp_server.devloop.judge.probes.exchanges import Exchange, Send
from mcp_server.devloop.judge.probes.findings import Finding, Report
from mcp_server.devloop.judge.probes.schemas import PATH_PARAMETER

MAX_SILENCES = 3
MIN_SECRET_LENGTH = 8
MAX_FOLDED_LINES = 8


class CannotAsk(Exception):
    """A question cannot be asked. The text says why."""


class Stopped(Exception):
    """No more questions can be asked. The text says why."""


@dataclass
class User:
    label: str
    """What evidence calls it, such as "user A"."""
    headers: dict[str, str] = field(default_factory=dict)
    values: Record = field(default_factory=dict)
    """What it signed up with and was told, by field name."""


NOBODY = User("nobody")


@dataclass(frozen=True)
class Call(Exchange):
    """A probe's own exchange."""

    caller: str = ""


class Prober:
    def __init__(self, document: Document, send: Send, seconds: float) -> None:
        self.document = document
        self.report = Report()
        self.called: set[str] = set()
        self.secrets: set[str] = set()
        self.token_name = ""
        """The field in which the service issues a token."""
        self.topic = ""
        """What is being asked about."""
        self._send = send
        self._deadline = time.monotonic() + seconds
        self._passwords: set[str] = set()
        self._silences = 0
        self._causes: dict[tuple[str, str], int] = {}
        """For a question and an operation or subject, the position of its finding in the report."""
        self._held: dict[int, set[str]] = {}
        """For a finding's position, each operation and subject that it holds."""

    def call(
        self,
        operation: Operation,
        user: User,
        ids: Sequence[Any] = (),
        body: Any = None,
        query: Record | None = None,
        oddity: str = "",
    ) -> Call:
        """`ids` fill the path's parameters in order. A body of bytes is sent as it is. `oddity` says what is unusual
        about the input, if anything is."""
        if time.monotonic() > self._deadline:
            raise Stopped("the time ran out")
        if self._silences >= MAX_SILENCES:
            raise Stopped("the service no longer answers")
        if len(ids) < operation.url.count("{"):
            raise CannotAsk(f"no value is known for the path of {operation.name}")
        unused = iter(ids)
        target = PATH_PARAMETER.sub(lambda _: quote(str(next(unused)), safe=""), operation.url)
        if query:
            target += "?" + urlencode(query, quote_via=quote)
        headers = dict(user.headers)
        payload = body
        if body is not None:
            headers["Content-Type"] = "application/json"
            if not isinstance(body, bytes):
                payload = json.dumps(body).encode()
        self.report.requests += 1
        self.called.add(operation.name)
        try:
            status, response_headers, content = self._send(operation.method, target, headers, payload)
            self._silences = 0
        except (OSError, http.client.HTTPException):
            status, response_headers, content = 0, {}, b""
            self._silences += 1
        answer = _parsed(content)
        call = Call(
            operation.method, target, headers, body, status, response_headers, answer, caller=user.label
        )
        self._note_secrets(call)
        self._check_answer(operation, call, content, oddity)
        return call

    def _note_secrets(self, call: Call) -> None:
        for name, value in members([call.body, call.json]):
            is_secret = SECRET.search(name) or name == self.token_name
            if is_secret and isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH:
                self.secrets.add(value)

    def watch_for(self, password: str) -> None:
        """No later answer may hold this password."""
        self._passwords.add(password)

    def _check_answer(self, operation: Operation, call: Call, content: bytes, oddity: str) -> None:
        if _crashed(call):
            outcome = f"answers {call.status}" if call.status else "gives no answer"
            problem = f"{operation.name} {outcome} to {oddity or 'an ordinary request'}."
            self._find("crash", operation, oddity, problem, [call], is_certain=True)
            return
        text = content.decode(errors="replace")
        # A refusal may quote the input that it refuses.
        if call.succeeded and any(password in text for password in self._passwords):
            self._find(
                "password-returned", operation, "password", "An answer holds a user's password.", [call]
            )
        departure = self.document.mismatch(operation, call.status, call.response_headers, content)
        if departure:
            problem = f"The answer departs from the OpenAPI document. {departure}"
            for subject in _fields_named_in(departure):
                self._find("document", operation, subject, problem, [call], is_certain=True)

    def expect(
        self, holds: object, question: str, operation: Operation, subject: str, problem: str, *calls: Call
    ) -> bool:
        """Counts a question, and reports `problem` unless the expectation holds. `subject` is a parameter or field."""
        self.report.questions += 1
        if not holds and not any(map(_crashed, calls)):  # A crash has been reported as such.
            self._find(question, operation, subject, problem, calls)
        return bool(holds)

    def cannot_ask(self, what: str, why: object) -> None:
        self.report.gaps.setdefault(self.topic, []).append(self._masked(what))
        line = self._masked(f"{what}: {why}")
        if line not in self.report.not_asked:
            self.report.not_asked.append(line)

    def _find(
        self,
        question: str,
        operation: Operation,
        subject: str,
        problem: str,
        calls: Sequence[Call],
        is_certain: bool = False,
    ) -> None:
        """Failures of one question are taken to have one cause if they share the operation or the subject."""
        findings = self.report.findings
        names = [name for name in (operation.name, subject) if name]
        known = [self._causes[question, name] for name in names if (question, name) in self._causes]
        new_names = [name for name in names if (question, name) not in self._causes]
        position = known[0] if known else len(findings)
        for name in new_names:
            self._causes[question, name] = position
        if not known:
            evidence = [self.describe(call) for call in calls]
            problem = _cut(self._masked(problem), 400)
            findings.append(
                Finding(":".join([question, *names]), operation.name, is_certain, problem, evidence)
            )
        elif new_names:
            finding = findings[position]
            if len(finding.evidence) < MAX_FOLDED_LINES:
                finding.evidence.append(f"Likewise: {' '.join(names)}")
            if not is_certain:
                findings[position] = replace(finding, key=f"{finding.key}+{new_names[0]}")
        self._note_held(position, ":".join(names))

    def _note_held(self, position: int, failure: str) -> None:
        """Whoever dismisses a finding must not dismiss what joins it later, so its key changes.

        A certain one may hold dozens of failures, so its key ends in their digest and not in their names."""
        finding = self.report.findings[position]
        if self.topic not in finding.needs:
            finding.needs.append(self.topic)
        held = self._held.setdefault(position, set())
        held.add(failure)
        if finding.is_certain and len(held) > 1:
            digest = hashlib.sha256(json.dumps(sorted(held)).encode()).hexdigest()[:8]
            first = re.sub(r"\+[0-9a-f]{8}$", "", finding.key)
            self.report.findings[position] = replace(finding, key=f"{first}+{digest}")

    def describe(self, call: Call) -> str:
        """One line of evidence."""
        shown = replace(call, body=self._brief(call.body), json=self._brief(call.json))
        request = f"{call.caller}: {call.method} {_cut(call.target, 160)} {shown.body}".rstrip()
        return f"{request} -> {call.status or 'no answer'} {shown.json}".rstrip()

    def _brief(self, data: Any) -> str:
        if data is None:
            return ""
        if isinstance(data, bytes):
            return repr(data)[1:]
        return _cut(self._masked(json.dumps(_shortened(data), ensure_ascii=False)), 420)

    def _masked(self, text: str) -> str:
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "(hidden)")
        return text.encode(errors="replace").decode()


def _fields_named_in(departure: str) -> list[str]:
    """The last name of each path that a departure names. One empty name if it names none."""
    unlisted = departure.partition("does not list the field ")[2]
    paths = unlisted.split(", ") if unlisted else re.findall(r"[:;] \$([^\s,:]*)", departure)
    return ["".join(re.findall(r"[A-Za-z_][\w-]*", path)[-1:]) for path in paths] or [""]


def _crashed(call: Call) -> bool:
    return call.status == 0 or call.status >= 500


def _parsed(content: bytes) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"


def _identifier(item: Record) -> Record:
    names = [name for name in item if name in ("id", "slug")] or list(item)
    return {name: item[name] for name in names[:1]}


def _shortened(data: Any, name: str = "") -> Any:
    """A list of objects shows one field of each, so that their order can be seen."""
    if isinstance(data, dict):
        return {key: _shortened(value, key) for key, value in data.items()}
    if isinstance(data, list):
        shown = data[:6]
        if len(data) > 1:
            shown = [_identifier(item) if isinstance(item, dict) else item for item in shown]
        if len(data) > len(shown):
            shown.append(f"… {len(data)} in all")
        return [_shortened(item, name) for item in shown]
    if isinstance(data, str) and data and PASSWORD.search(name):
        return "(hidden)"
    if isinstance(data, str) and len(data) > 100:
        return f"({len(data)} characters)"
    return data
