"""Stands in for the model: reads a brief, and gives the tool calls that the role would make."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Script:
    folder: Path

    def text(self, name):
        return (self.folder / name).read_text()

    def files(self, role, unit="-", occasion="first"):
        _, *parts = re.split(r"^==> (.*)\n", self.text("files.txt"), flags=re.MULTILINE)
        headed = ((head.split(), body) for head, body in zip(parts[::2], parts[1::2], strict=True))
        return {head[3]: body for head, body in headed if head[:3] == [role, unit, occasion]}

    def calls(self, brief):
        """[(operation, arguments)] for the whole step. File paths are relative to the step's root."""
        role = re.search(r"# You are the (\S+)", brief)[1]
        facts = dict(re.findall(r"^- (loopId|stepId|unit): (\S+)$", brief, re.MULTILINE))
        loop = {"loopId": facts["loopId"]}
        step = {**loop, "stepId": facts["stepId"]}
        work = list(self._work(role, facts.get("unit", "-"), brief, loop))
        return [*work, ("devloop.finishStep", {**step, "summary": f"the {role}'s work"})]

    def _work(self, role, unit, brief, loop):
        if role == "pm":
            _, *parts = re.split(r"^<!-- (\S+) -->\n", self.text("prd.html"), flags=re.MULTILINE)
            pages = [{"path": path, "html": html} for path, html in zip(parts[::2], parts[1::2], strict=True)]
            yield "devloop.writeDoc", {**loop, "doc": "prd", "pages": pages, "summary": "The first draft."}
        elif role == "architect":
            pages = [{"path": "index.html", "html": self.text("sdd.html")}]
            yield "devloop.writeDoc", {**loop, "doc": "sdd", "pages": pages}
            if (self.folder / "cases.json").exists():
                yield "devloop.writeIntegrationSpec", {**loop, "cases": json.loads(self.text("cases.json"))}
        elif role == "bug-triager":
            run_id = re.search(r"failures of run_id (\S+)", brief)[1]
            yield (
                "devloop.submitTriage",
                {**loop, "triage": {"run_id": run_id, **json.loads(self.text("triage.json"))}},
            )
        else:
            occasion = (
                "failed" if "## The last failure" in brief else "patched" if "sdd@rev2" in brief else "first"
            )
            for path, content in self.files(role, unit, occasion).items():
                if edit := re.fullmatch(r"- (.*)\n\+ (.*)\n", content):
                    yield "files.edit", {"path": path, "old": edit[1], "new": edit[2]}
                else:
                    yield "files.write", {"path": path, "content": content}


SHORTENER, INVOICES = Script(HERE / "shortener"), Script(HERE / "invoices")
