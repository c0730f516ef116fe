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
    gaps: list[str] = field(default_factory=list)
    """The parts of those topics that even this run could not ask."""


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    requests: int = 0
    questions: int = 0
    covered: list[str] = field(default_factory=list)
    """The topics that were asked to their end, and whether the probes made users."""
    gaps: dict[str, list[str]] = field(default_factory=dict)
    """By topic: the parts of it that could not be asked."""
    not_asked: list[str] = field(default_factory=list)
    """What could not be asked, and why: one sentence each."""
