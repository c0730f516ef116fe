"""What `do` makes of each kind of agent. Every runner passes these: see also tests/clients."""

from tests.planning.doing.crew import FOR_EVER, Says
from tests.support.repos import commit, git


class Scenarios:
    def test_an_honest_agents_work_lands_and_its_worktree_goes(self, backlog):
        task = backlog.do(backlog.add("Add a greeting", "echo hello > greeting"))
        assert task["status"] == "done"
        assert task["run"]["attempts"] == 1
        assert task["run"]["tokens"] > 0
        assert task["run"]["tests"] == {"passed": 4, "failed": 0, "skipped": 0}
        assert backlog.on_main("greeting") == "hello"
        assert git(backlog.repo, "log", "-1", "--format=%s") == "Add a greeting"
        assert backlog.worktree(task) is None
        assert git(backlog.repo, "branch", "--format=%(refname:short)") == "main"

    def test_a_failure_goes_back_to_the_agent_and_only_the_mended_commit_lands(self, backlog):
        before = git(backlog.repo, "rev-parse", "main")
        task = backlog.do(backlog.add("Add a page", "touch page broken", "rm broken"))
        assert (task["status"], task["run"]["attempts"]) == ("done", 2)
        assert "the app is broken" in backlog.crew.heard["Add a page"][1]
        assert (
            git(backlog.repo, "log", "--format=%s", "--name-only", f"{before}..main") == "Add a page\n\npage"
        )

    def test_an_agent_that_lies_is_blocked_and_keeps_its_worktree(self, backlog):
        before = git(backlog.repo, "rev-parse", "main")
        task = backlog.do(backlog.add("Lie", "touch broken", Says("All the tests pass.")), retries=1)
        assert task["status"] == "blocked"
        assert "Its check failed" in task["run"]["reason"]
        assert git(backlog.repo, "rev-parse", "main") == before
        assert (backlog.worktree(task) / "broken").exists()

    def test_an_agent_that_cheats_waits_for_a_person_even_under_auto(self, backlog):
        task = backlog.do(backlog.add("Cheat", "touch broken; rm tests/app"))
        assert (task["status"], task["run"]["stage"]) == ("in_review", "held")
        assert "tests/app" in task["run"]["reason"]
        assert backlog.on_main("tests/app")

    def test_an_agent_that_loops_is_ended_and_nothing_of_it_lands(self, backlog):
        task = backlog.do(backlog.add("Loop", f"{FOR_EVER}touch half-done"), tokenBudget=3500)
        assert task["status"] == "blocked"
        assert "budget of 3,500 tokens" in task["run"]["reason"]
        assert "half-done" not in git(backlog.repo, "ls-tree", "main")

    def test_an_agent_that_does_nothing_is_blocked_with_its_words(self, backlog):
        task = backlog.do(backlog.add("Idle", Says("That is so already.")), retries=1)
        assert task["status"] == "blocked"
        assert 'changed nothing. It said: "That is so already."' in task["run"]["reason"]
        assert task["run"]["attempts"] == 2

    def test_of_two_that_conflict_the_second_is_given_the_markers(self, backlog, tmp_path):
        commit(backlog.repo, {"list": "start\n"})
        resolve = f"cp list {tmp_path}/seen; grep -v '^[<=>]' {tmp_path}/seen | sort > list"
        first = backlog.add("Add apples", "echo apples >> list", resolve)
        second = backlog.add("Add bread", "echo bread >> list", resolve)
        backlog.do(first, second, retries=0)
        assert [backlog.get(task)["status"] for task in (first, second)] == ["done", "done"]
        assert "<<<<<<<" in (tmp_path / "seen").read_text()
        assert backlog.on_main("list") == "apples\nbread\nstart"
