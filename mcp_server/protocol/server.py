"""The MCP server, for clients of both protocol eras."""

import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.caching import CacheableMethod, CacheHint

from mcp_server import __version__
from mcp_server.base.errors import MoorageError
from mcp_server.catalog import checkpoint_timer
from mcp_server.catalog import toolsets as catalog
from mcp_server.protocol import resources, tools
from mcp_server.protocol.door import Door
from mcp_server.protocol.front import Results, instructions, listed_tools, results_for, tool_definitions
from mcp_server.protocol.subscriptions import Subscriptions

Context = ServerRequestContext[TaskGroup]

_DEVLOOP_PROMPT = types.Prompt(
    name="devloop",
    description="Take a requirement to tested, integrated code with DevLoop, or carry on with a loop.",
    arguments=[
        types.PromptArgument(name="requirement", description="What to build."),
        types.PromptArgument(name="loopId", description="A loop to carry on with."),
    ],
)


Paged = types.PaginatedRequestParams | None
_UNCHANGING: tuple[CacheableMethod, ...] = ("tools/list", "prompts/list", "resources/templates/list")


def _refuse_cursor(params: Paged) -> None:
    if params and params.cursor:
        raise MCPError(
            types.INVALID_PARAMS, "That cursor is not one that this server gave: its lists have one page."
        )


@dataclass
class _Handlers:
    """What the SDK calls for one connection's requests."""

    door: Door
    tool_names: str
    results: Results | None
    """None until the client's name has decided it."""

    @asynccontextmanager
    async def lifespan(self, _: Server[TaskGroup]) -> AsyncIterator[TaskGroup]:
        timer_stopped = checkpoint_timer.start(self.door.root, self.door.home)
        try:
            async with anyio.create_task_group() as watches:
                yield watches
                watches.cancel_scope.cancel()
        finally:
            timer_stopped.set()
            self.door.close()

    async def list_tools(self, ctx: Context, params: Paged) -> types.ListToolsResult:
        _refuse_cursor(params)
        definitions = tool_definitions(self.door.toolsets, self.tool_names)
        listed = listed_tools(definitions, self._results(ctx))
        return types.ListToolsResult(tools=[types.Tool.model_validate(tool) for tool in listed])

    async def call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        self._note_client_name(ctx)
        return await tools.call_tool(self.door, ctx, params, brief=self._results(ctx) == "brief")

    async def list_resources(self, ctx: Context, params: Paged) -> types.ListResourcesResult:
        _refuse_cursor(params)
        self._note_client_name(ctx)
        return types.ListResourcesResult(resources=await resources.listed(self.door))

    async def complete(self, ctx: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
        self._note_client_name(ctx)
        values = await resources.complete(self.door, params)
        completion = types.Completion(values=values[:100], has_more=len(values) > 100)
        return types.CompleteResult(completion=completion)

    async def list_templates(self, _: Context, params: Paged) -> types.ListResourceTemplatesResult:
        _refuse_cursor(params)
        return types.ListResourceTemplatesResult(resource_templates=resources.templates(self.door.toolsets))

    async def read_resource(
        self, ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        self._note_client_name(ctx)
        contents = await resources.read(self.door, params.uri, ctx.protocol_version)
        return types.ReadResourceResult(contents=[*contents])

    async def list_prompts(self, _: Context, params: Paged) -> types.ListPromptsResult:
        _refuse_cursor(params)
        return types.ListPromptsResult(prompts=self._prompts())

    async def get_prompt(self, ctx: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if params.name not in [prompt.name for prompt in self._prompts()]:
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {params.name[:80]!r}.")
        self._note_client_name(ctx)
        try:
            result = await self.door.call("devloop.prompt", params.arguments)
        except MoorageError as error:
            raise resources.protocol_error(error) from None
        message = types.PromptMessage(role="user", content=types.TextContent(text=result["text"]))
        return types.GetPromptResult(messages=[message])

    def _prompts(self) -> list[types.Prompt]:
        if "devloop" in self.door.toolsets:
            return [_DEVLOOP_PROMPT]
        return []

    def _results(self, ctx: Context) -> Results:
        """Decided once, since a client that has been given output schemas would refuse a brief result."""
        if self.results is None:
            self._note_client_name(ctx)
            self.results = results_for(self.door.client_name or "")
        return self.results

    def _note_client_name(self, ctx: Context) -> None:
        """Before any call through the door, since the first one makes the caller with this name."""
        if self.door.client_name is None and ctx.session.client_params:
            self.door.client_name = ctx.session.client_params.client_info.name[:100]


class _Server(Server[TaskGroup]):
    def get_capabilities(self, *arguments: Any, **options: Any) -> types.ServerCapabilities:
        """The SDK promises word of changed lists for any server that has subscriptions. Moorage sends none."""
        capabilities = super().get_capabilities(*arguments, **options)
        for capability in (capabilities.prompts, capabilities.resources, capabilities.tools):
            if capability:
                capability.list_changed = False
        return capabilities


def create_server(
    root: Path | str = ".",
    *,
    session: str | None = None,
    toolsets: str | Iterable[str] = catalog.DEFAULT,
    allow: Literal["low", "medium", "high"] = "medium",
    tool_names: Literal["underscores", "dots"] = "underscores",
    results: Results | None = None,
    home: Path | str | None = None,
    before_first_call: Callable[[], None] | None = None,
    hook_name: str | None = None,
    has_hooks: bool = False,
) -> Server[TaskGroup]:
    """A server for one connection, acting for the session with the key `session` in the project at `root`.

    `results` is `brief` or `full`. By default it is brief for a client whose name shows that a model reads them.
    `hook_name` is the id by which the client's hooks know this server, if that is not `session`.
    `has_hooks` says that those hooks run `moorage hook` before the client's own commands.
    """
    state_folder = Path(home).resolve() if home else None
    door = Door(
        root=Path(os.path.abspath(os.path.expanduser(root))),
        key=session,
        allow=allow,
        toolsets=catalog.choose(toolsets),
        home=state_folder,
        before_first_call=before_first_call,
        hook_name=hook_name,
    )
    handlers = _Handlers(door, tool_names, results)
    subscriptions = Subscriptions(door)
    return _Server(
        "moorage",
        version=__version__,
        instructions=instructions(has_hooks=has_hooks),
        lifespan=handlers.lifespan,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_resources=handlers.list_resources,
        on_list_resource_templates=handlers.list_templates,
        on_read_resource=handlers.read_resource,
        on_subscribe_resource=subscriptions.subscribe,
        on_unsubscribe_resource=subscriptions.unsubscribe,
        on_subscriptions_listen=subscriptions.listen,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
        on_completion=handlers.complete,
        cache_hints=dict.fromkeys(_UNCHANGING, CacheHint(ttl_ms=24 * 3600 * 1000)),
    )
