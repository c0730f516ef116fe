"""Random sequences of checks, landings and answers that overlap, with workers and keepers killed. These hold:

- the target moves only to a commit whose own run passed, whether or not that run was reused;
- a branch that skips a test is on the target only if a person approved that very commit;
- no more checks run at once than the machine allows;
- every landing ends, and in the end every sound branch lands, once.
"""

import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from mcp_server import open_host
from mcp_server.base.errors import MoorageError
from tests.soak.landings import kill
from tests.support.clients import Direct, eventually
from tests.support.leftovers import end_leftovers
from tests.support.repos import commit, git, make_repo
from tests.workspaces.worktrees import Worktree

PARALLEL = 2
MOST_BRANCHES = 5
RUNNER = r"""head=$(git rev-parse HEAD)
echo "began $head" >> "$LOG"; sleep 0.2
cases=""
for number in 0 1 2 3 4; do
  if [ -e "skips-$number" ]; then result="<skipped/>"; else result=""; fi
  cases="$cases<testcase name='test-$number'>$result</testcase>"
done
echo "<testsuite>$cases</testsuite>" > "$MOORAGE_JUNIT/report.xml"
if ls breaks-* > /dev/null 2>&1; then echo "failed $head" >> "$LOG"; exit 1; fi
echo "passed $head" >> "$LOG"
"""

kinds = st.sampled_from(["adds", "adds", "skips", "skips", "breaks"])
numbers = st.integers(0, MOST_BRANCHES - 1)


class Queueing(RuleBasedStateMachine):
    def __init__(self, folder, tally):
        super().__init__()
        self.tally = tally
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.home = self.folder / "state"
        self.log = self.folder / "log"
        self.host = open_host(self.home)
        self.branches = []
        """Each worktree, with the name of the file that says what kind it is."""
        self.landings = []
        self.approved_heads = set()
        self.was_cut_short = False
        self.repo = None

    @initialize(auto=st.booleans(), first=st.lists(kinds, min_size=2, max_size=3))
    def begin(self, auto, first):
        settings = f'check = "sh run.sh"\nenv.LOG = "{self.log}"\nland.auto = {json.dumps(auto)}\n'
        self.repo = make_repo(self.folder / "repo", {".moorage.toml": settings, "run.sh": RUNNER})
        self.log.touch()
        self.auto = auto
        self.person = Direct(self.host, self.host.person(self.repo))
        self.agent = Direct(self.host, self.host.client(self.repo))
        self.person.call("workspace.trust")
        (self.home / "config.toml").write_text(f"[land]\nparallel = {PARALLEL}\n")
        for kind in first:
            self.new(kind)

    @rule(kind=kinds)
    def new(self, kind):
        if len(self.branches) < MOST_BRANCHES:
            name = f"{kind}-{len(self.branches)}"
            tree = Worktree.create(self.agent, name)
            commit(tree.root, {name: ""}, name)
            self.branches.append((tree, name))

    @rule(number=numbers, check_only=st.booleans())
    def ask(self, number, check_only):
        self._ask(self._pick(number), checkOnly=check_only, waitSeconds=0)

    @rule(check_only=st.booleans(), victim=st.sampled_from(["pid", "keeper", None]), number=numbers)
    def ask_for_all(self, check_only, victim, number):
        for tree, _ in self.branches:
            self._ask(tree, checkOnly=check_only, waitSeconds=0)
        if victim:
            self.kill(number, victim, once_it_checks=True)

    @rule(number=numbers)
    def check_and_then_land(self, number):
        for check_only in (True, False):
            self._ask(self._pick(number), checkOnly=check_only, waitSeconds=120)

    @rule(approve=st.sampled_from([True, True, False]), victim=st.sampled_from(["pid", None]))
    def answer(self, approve, victim):
        self._await_all()
        self._answer_all(approve)
        if victim:
            self.kill(0, victim, once_it_checks=False)

    @rule(number=numbers)
    def add_a_commit(self, number):
        self.tally["commits"] += 1
        commit(self._pick(number).root, {f"more-{self.tally['commits']}": ""}, "More")

    @rule(number=numbers, victim=st.sampled_from(["pid", "keeper"]), once_it_checks=st.booleans())
    def kill(self, number, victim, once_it_checks):
        if once_it_checks:
            self._ask_if_idle(number)
            eventually(lambda: self._live("process") or not self._live("landing"), 120)
        workers = self._live("landing")
        if workers:
            self.was_cut_short = True
            self.tally["kills"] += kill(self.home, workers[number % len(workers)], victim)

    def teardown(self):
        try:
            if self.repo:
                self._await_all()
                self._audit()
                self._land_what_is_sound()
                self._audit()
        finally:
            end_leftovers(self.home)
            self.host.close()
            shutil.rmtree(self.folder)

    def _pick(self, number):
        tree, _ = self.branches[number % len(self.branches)]
        return tree

    def _live(self, kind):
        live = self.person.call("activity.list", state="running")["activities"]
        return [activity["id"] for activity in live if activity["kind"] == kind]

    def _ask(self, tree, **options):
        self.landings.append(
            self.agent.call("workspace.land", workspaceId=tree.id, **options)["landing"]["id"]
        )

    def _ask_if_idle(self, number):
        if not self._live("landing"):
            self._ask(self._pick(number), waitSeconds=0)

    def _await_all(self):
        """Returns the landings as they have ended."""
        ended = [
            self.person.call("workspace.landing", landingId=one, waitSeconds=120) for one in self.landings
        ]
        for result in ended:
            assert result["landing"]["state"] not in ("queued", "checking"), f"it never ended: {result}"
        return {result["landing"]["id"]: result["landing"] for result in ended}

    def _answer_all(self, approve):
        for request in self.person.call("approval.list")["approvals"]:
            try:
                self.person.call("approval.answer", requestId=request["id"], approve=approve)
            except MoorageError as error:
                if "lapsed" not in error.message:
                    raise
                continue
            self.tally[f"approved: {approve}"] += 1
            if approve:
                self.approved_heads.add(request["arguments"]["expectedHead"])

    def _land_what_is_sound(self):
        for tree, name in self.branches:
            if name.startswith("breaks"):
                continue
            self._ask(tree, waitSeconds=120)
            if "declined" in self._await_all()[self.landings[-1]].get("reason", ""):
                self._ask(tree, waitSeconds=120)
            self._answer_all(approve=True)
            ended = self._await_all()
            assert (self.repo / name).exists(), f"{name} did not land: {ended[self.landings[-1]]}"
        for landing in self._await_all().values():
            self.tally[landing["state"]] += 1
            self.tally["reused"] += "reused" in landing

    def _audit(self):
        events = [line.split() for line in self.log.read_text().splitlines()]
        passed = Counter(head for event, head in events if event == "passed")
        for line in git(self.repo, "log", "-g", "--format=%H %gs", "main").splitlines():
            assert "moorage" not in line or line.split()[0] in passed, f"moved to what never passed: {line}"
        subjects = Counter(git(self.repo, "log", "--format=%s", "main").splitlines())
        for tree, name in self.branches:
            assert subjects[name] <= (not name.startswith("breaks")), (
                f"{name} is there {subjects[name]} times"
            )
            if subjects[name] and (name.startswith("skips") or not self.auto):
                heads = git(tree.root, "rev-list", "HEAD", "--not", f"HEAD^{{/{name}}}^").split()
                assert self.approved_heads.intersection(heads), f"{name} landed with no approval"
        if not self.was_cut_short:
            self._audit_the_cap(events)

    def _audit_the_cap(self, events):
        """A check that gave way leaves no last line, so only those that came to their end are counted."""
        ends = Counter(head for event, head in events if event != "began")
        beginnings = Counter(head for event, head in events if event == "began")
        running = 0
        for event, head in events:
            if ends[head] == beginnings[head]:
                running += 1 if event == "began" else -1
                assert running <= PARALLEL, "more checks ran at once than the machine allows"
                self.tally["side by side"] += running == PARALLEL
