"""The `[devloop]` table of config.toml."""

from pydantic import Field, field_validator

from mcp_server.base.config import Settings
from mcp_server.host.host import Host


class DevLoopSettings(Settings):
    company: str = "default"
    parallel: int = Field(3, ge=1, le=32)
    retry_budget: int = Field(5, ge=0)
    l2_budget: int = Field(3, ge=0)
    token_budget: int = Field(5_000_000, ge=1)
    memories: int = Field(5, ge=0, le=20)
    compress_old_runs: bool = False
    max_turns: int = Field(80, ge=1)
    setup_timeout_seconds: float = Field(900, gt=0)
    test_timeout_seconds: float = Field(600, gt=0)
    serve_timeout_seconds: float = Field(60, gt=0)
    request_timeout_seconds: float = Field(30, gt=0)

    @field_validator("company")
    @classmethod
    def names_one_folder(cls, company: str) -> str:
        if not (0 < len(company) <= 64 and company.replace("-", "").replace("_", "").isalnum()):
            raise ValueError("use up to 64 letters, digits, hyphens and underscores")
        return company


def settings(host: Host) -> DevLoopSettings:
    return host.config.table("devloop", DevLoopSettings)
