"""Probes: requests that the host makes from the OpenAPI document, and that no case made. See docs/probes.md."""

from collections.abc import Callable, Iterator
from functools import partial

from mcp_server.devloop.judge.openapi import Document
from mcp_server.devloop.judge.probes import accounts, inputs, lists, ownership, paging, switches, writes
from mcp_server.devloop.judge.probes.exchanges import Exchange, Send
from mcp_server.devloop.judge.probes.findings import Report
from mcp_server.devloop.judge.probes.prober import CannotAsk, Prober, Stopped
from mcp_server.devloop.judge.probes.schemas import parameters
from mcp_server.devloop.judge.probes.service import Service

OWN_USERS = "users of its own"
ABOUT_EACH_KIND = {
    "reading back": writes.creation,
    "lists of values": writes.value_lists,
    "updates": writes.updates,
    "updates of several fields": writes.joint_update,
    "deletion": writes.deletion,
    "creations with the same text": writes.twins,
    "strangers": ownership.strangers,
    "strangers who set switches": ownership.fans,
    "other parents": ownership.other_parents,
    "lists and filters": lists.contents,
    "capitals in filters": lists.capitals,
    "personal lists": lists.personal_lists,
    "pages": paging.pages,
}
ABOUT_ACCOUNTS = {
    "logging in": accounts.logging_in,
    "updates of the current user": accounts.own_updates,
    "a change of password": accounts.password_change,
    "a change of name": accounts.renaming,
    "taken names": accounts.taken_names,
}


def ask(document: Document, examples: list[Exchange], send: Send, seconds: float) -> Report:
    """Probes a service. `examples` are the requests that the cases made, in their order.

    No request starts after `seconds`. How long one may take is up to `send`."""
    prober = Prober(document, send, seconds)
    service = Service(prober, examples)
    _ask_all(service)
    report = prober.report
    if service.users.are_distinct:
        report.covered.append(OWN_USERS)
    for finding in report.findings:
        finding.needs[:] = [need for need in (*finding.needs, OWN_USERS) if need in report.covered]
        finding.gaps.extend(gap for need in finding.needs for gap in report.gaps.get(need, []))
    return report


def _ask_all(service: Service) -> None:
    prober = service.prober
    topics = list(_topics(service))
    for number, (title, ask_topic) in enumerate(topics):
        prober.topic = title
        try:
            ask_topic()
            prober.report.covered.append(title)
        except CannotAsk as why:
            prober.cannot_ask(title, why)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            prober.cannot_ask(title, f"the document or an answer has an unforeseen shape ({error!r:.200})")
        except Stopped as why:
            prober.cannot_ask(f"{title}, and {len(topics) - number - 1} more topics", why)
            return
    prober.topic = ""
    _note_what_is_left(service)


def _topics(service: Service) -> Iterator[tuple[str, Callable[[], None]]]:
    """Odd input comes last, since what a service stores of it may spoil its later answers."""
    for kind in service.kinds:
        for title, about_kind in ABOUT_EACH_KIND.items():
            yield f"{title} ({kind.create.name})", partial(about_kind, service, kind)
    for switch in service.switches:
        yield f"switching ({switch.on.name})", partial(switches.switching, service, switch)
    if service.users.sign_up or service.users.login:
        for title, about_accounts in ABOUT_ACCOUNTS.items():
            yield title, partial(about_accounts, service)
    for operation in service.document.operations:
        yield f"odd parameters ({operation.name})", partial(inputs.odd_parameters, service, operation)
    yield "empty texts", partial(inputs.empty_texts, service)
    for kind in service.kinds:
        yield f"emptying ({kind.create.name})", partial(inputs.emptying, service, kind)
    for operation in service.document.operations:
        yield f"odd bodies ({operation.name})", partial(inputs.odd_bodies, service, operation)


def _note_what_is_left(service: Service) -> None:
    known_lists = [operation for kind in service.kinds for operation in service.lists_of(kind)]
    for operation in service.document.operations:
        names = [parameter.name for parameter in parameters(service.document, operation, "query")]
        if operation.name not in service.prober.called:
            service.prober.cannot_ask(operation.name, "no probe called it")
        elif names and operation not in known_lists:
            what = f"the effect of {', '.join(names)} on {operation.name}"
            service.prober.cannot_ask(what, "it is no list of what the probes can create")
