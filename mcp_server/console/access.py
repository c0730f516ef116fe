"""Who may talk to the console.

Loopback is no boundary: any page in the person's browser can send requests to it, and so can the dev servers
that agents start. Cookies are shared between the ports of a host, so none is used. The token travels in the
link and then in a header, which a page from elsewhere can neither read nor set.
"""

import hmac
import secrets
from dataclasses import dataclass, field

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ADDRESS = "127.0.0.1"

PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_DEFAULT_HEADERS = {
    "Content-Security-Policy": PAGE_POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    port: int
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)
    """It is never stored, so it ends with the process and no file gives it away."""

    @property
    def link(self) -> str:
        return f"http://{ADDRESS}:{self.port}/?token={self.token}"

    @property
    def hosts(self) -> list[str]:
        names = [ADDRESS, "localhost"]
        if self.port == 80:  # A browser leaves the default port out of Host.
            return names
        return [f"{name}:{self.port}" for name in names]

    def admits(self, token: str) -> bool:
        return _same(token, self.token)

    def site_key(self, loop_id: str) -> str:
        """What a loop's documents have in their address instead of the token. It opens nothing else."""
        return hmac.new(self.token.encode(), loop_id.encode(), "sha256").hexdigest()[:32]

    def opens_site(self, key: str, loop_id: str) -> bool:
        return _same(key, self.site_key(loop_id))


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(), secret.encode())


def objection(access: Access, scope: Scope) -> str | None:
    """Why a request is not from the console's own page. Checking Host defeats DNS rebinding."""
    headers = Headers(scope=scope)
    host = headers.get("host", "").lower()
    if host not in access.hosts:
        return f"The console answers only as {' or '.join(access.hosts)}."
    allowed_origins = [None, f"http://{host}"]
    if scope["method"] == "GET" and scope["path"].startswith("/sites/"):
        # A sandboxed page has no origin, and says so when it fetches its own style sheet and scripts.
        allowed_origins.append("null")
    if headers.get("origin") not in allowed_origins:
        return "The console answers only its own page."
    return None


def guarded(app: ASGIApp, access: Access) -> ASGIApp:
    """`app` behind the Host and Origin checks, with the protective headers on every response."""

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _DEFAULT_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = objection(access, scope)
        if refusal:
            response = PlainTextResponse(refusal, 403)
            await response(scope, receive, send_protected)
        else:
            await app(scope, receive, send_protected)

    return guard
