"""Judging an idea by its own words. It is a way to sort a list, not an opinion of the idea's worth."""

import re
from dataclasses import dataclass
from typing import Literal

from mcp_server.planning.ideas.store import Assessment, Idea, Recommendation

WEIGHTS = {"feasibility": 0.35, "impact": 0.4, "urgency": 0.25}
THRESHOLDS: tuple[tuple[float, Recommendation], ...] = (
    (7.5, "now"),
    (6, "soon"),
    (4.5, "research"),
    (0, "shelve"),
)
DETAILED = 200
SKETCHY = 40
"""In bytes of UTF-8, which weighs a Chinese description about like the same one in English."""


@dataclass(frozen=True)
class Signal:
    score: str
    points: float
    argument: str


_WORDS = (
    (
        Signal("feasibility", 1, "It sounds small, or builds on what exists"),
        "simple|small|existing|reuse|prototype|script|mvp",
        "简单|现有|复用|原型|脚本|小工具",
    ),
    (
        Signal("feasibility", -1, "It sounds large or uncertain"),
        "rewrite|migrate|migration|distributed|platform|research|complex|from scratch",
        "重写|重构|迁移|分布式|平台|研究|复杂|从零",
    ),
    (
        Signal("impact", 1, "It names who or what would gain"),
        "user|customer|revenue|team|security|performance|automate|automation|cost",
        "用户|客户|收入|团队|安全|性能|自动化|效率|成本",
    ),
    (
        Signal("impact", -1, "It calls itself minor"),
        "cosmetic|minor|nice to have|for fun",
        "锦上添花|可有可无|好玩",
    ),
    (
        Signal("urgency", 1.5, "It names something pressing"),
        "urgent|deadline|blocker|blocking|outage|crash|asap|vulnerability",
        "紧急|截止|阻塞|故障|崩溃|尽快|漏洞",
    ),
    (
        Signal("urgency", -1.5, "It says that it can wait"),
        "someday|eventually|later|not urgent|no rush",
        "以后|将来|有空|不急|不紧急",
    ),
)


def assess(
    scores: dict[str, float], pro: list[str], con: list[str], by: Literal["model", "heuristic"]
) -> Assessment:
    clamped = {name: round(min(max(score, 0), 10), 1) for name, score in scores.items()}
    overall = round(sum(clamped[name] * weight for name, weight in WEIGHTS.items()), 1)
    spread = max(clamped.values()) - min(clamped.values())
    return Assessment(
        feasibility=clamped["feasibility"],
        impact=clamped["impact"],
        urgency=clamped["urgency"],
        overall=overall,
        recommendation=next(advice for least, advice in THRESHOLDS if overall >= least),
        confidence=round(1 - spread / 10, 2),
        arguments_for=pro,
        arguments_against=con,
        evaluated_by=by,
    )


def by_heuristic(idea: Idea) -> Assessment:
    signals = _signals(idea)
    scores = {}
    for name in WEIGHTS:
        scores[name] = 5 + sum(signal.points for signal in signals if signal.score == name)
    pro = [f"{signal.argument}." for signal in signals if signal.points > 0]
    if not pro:
        pro.append("Nothing in its wording speaks for it.")
    con = [f"{signal.argument}." for signal in signals if signal.points < 0]
    if not con:
        con.append("Nothing in its wording speaks against it.")
    return assess(scores, pro, con, "heuristic")


def _words_in(text: str, english: str, chinese: str) -> list[str]:
    """Which of these words the text has, each once. One that is negated does not count."""
    pattern = rf"(?<![a-z])(?<!not )(?<!no )({english})(?:e?s)?(?![a-z])|(?<!不)({chinese})"
    words = [in_english or in_chinese for in_english, in_chinese in re.findall(pattern, text)]
    return list(dict.fromkeys(words))


def _signals(idea: Idea) -> list[Signal]:
    text = " ".join([idea.title, idea.description, *idea.tags]).lower()
    signals = []
    for signal, english, chinese in _WORDS:
        words = _words_in(text, english, chinese)[:3]
        if words:
            argument = f"{signal.argument}: {', '.join(words)}"
            signals.append(Signal(signal.score, signal.points * len(words), argument))
    size = len(idea.description.strip().encode())
    if size >= DETAILED:
        signals.append(Signal("feasibility", 1.5, "It is described in some detail"))
    elif size < SKETCHY:
        signals.append(Signal("feasibility", -1.5, "It is barely described, so its size is unknown"))
    if len(idea.tags) > 1:
        signals.append(Signal("impact", 0.5, f"It touches several areas: {', '.join(idea.tags[:3])}"))
    if idea.priority != 2:
        signals.append(Signal("urgency", (2 - idea.priority) * 1.5, f"It was given priority {idea.priority}"))
    return signals
