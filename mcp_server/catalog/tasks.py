"""The task tools, gathered from the rooms that declare them."""

from mcp_server.host.declaration import declared_in
from mcp_server.planning.doing import operations as doing
from mcp_server.planning.tasks import operations as tasks

OPERATIONS = [*declared_in(tasks), *declared_in(doing)]
