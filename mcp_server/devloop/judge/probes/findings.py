"""What the probes found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    key: str
    """The same from run to run: the question, the operation, and the parameter or field."""
    operation: str
    is_certain: bool
    """True for a 5xx, a dropped connection and a departure from the document. All else is only likely a fault."""
    problem: str
    evidence: list[str]
    """The requests and answers that show it, one a line. They hold no credentials."""
    needs: list[str] = field(default_factory=list)
    """What a later run must have covered, to show that it has gone."""


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    requests: int = 0
    questions: int = 0
    covered: list[str] = field(default_factory=list)
    """The topics that were asked to their end, and whether the probes had users of their own."""
    not_asked: list[str] = field(default_factory=list)
    """What could not be asked, and why: one sentence each."""
