"""A loop's PRD and SDD sites. Agents wrote them, so each page is given an origin of its own, with no rights."""

from pathlib import PurePosixPath

from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from mcp_server.base.errors import MoorageError
from mcp_server.console import api
from mcp_server.console.access import Access
from mcp_server.host.host import Host

_SITES = ("prd", "sdd")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}


def _root(access: Access, loop_id: str) -> str:
    return f"/sites/{access.site_key(loop_id)}/{loop_id}"


def address(access: Access, request: Request) -> Response:
    """Where a loop's sites are. Beneath it, a path is `REVISION/prd/index.html`."""
    if refusal := api.unauthorised(access, request):
        return refusal
    return JSONResponse({"root": _root(access, request.path_params["loop"])})


def serve(host: Host, access: Access, request: Request) -> Response:
    loop_id = request.path_params["loop"]
    rev = request.path_params["rev"]
    path = PurePosixPath(request.path_params["path"])
    in_site = len(path.parts) > 1 and path.parts[0] in _SITES and ".." not in path.parts
    if not (access.opens_site(request.path_params["key"], loop_id) and in_site and path.suffix in _TYPES):
        return PlainTextResponse("There is no such page. Open it from the console.", 404)
    arguments: dict[str, object] = {"loopId": loop_id, "path": str(path)}
    if rev:
        arguments["rev"] = rev
    try:
        text = _read(host, arguments)
    except MoorageError as error:
        return PlainTextResponse(error.message, api.status_of(error), {"Content-Security-Policy": "sandbox"})
    assets = f"http://{request.headers['host']}{_root(access, loop_id)}/{rev}/{path.parts[0]}/assets/"
    # In a header, the sandbox also holds when the page is opened in a tab of its own.
    policy = (
        f"sandbox allow-scripts; default-src 'none'; script-src {assets}; style-src {assets} 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    )
    return Response(text, headers={"Content-Security-Policy": policy}, media_type=_TYPES[path.suffix])


def _read(host: Host, arguments: dict[str, object]) -> str:
    pages = [host.call(host.person(), "devloop.readDoc", arguments)]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(host.call(host.person(), "devloop.readDoc", {**arguments, "cursor": cursor}))
    return "".join(page["text"] for page in pages)
