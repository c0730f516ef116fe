"""`do` is killed, and a person follows its advice.

For "every write", the command and its workers die just before each write that none of them has reached before.
A write is told from others by the lines of code that lead to it and by the run's stage. So a repeat is killed too, at
each write by which it recovers. Tasks follow one another until one goes its whole way with no kill.
"""

import itertools
import os
from dataclasses import replace

import pytest

from mcp_server.activities import workers
from tests.soak import doing
from tests.soak.audit import every
from tests.soak.forks import PROCESSES
from tests.soak.killed_call import command_and_die
from tests.support.clients import eventually, moorage
from tests.support.dying import dying


def honest(name, written, repo):
    return [doing.work(name, written)]


def retry(name, written, repo):
    return [f"touch broken; {doing.work(name, written)}", f"rm -f broken; {doing.work(name, written)}"]


def conflict(name, written, repo):
    theirs = f"cd {repo}; echo theirs > {name}; git add {name}; git commit -qm Theirs"
    return [f"{doing.work(name, written)}; {theirs}", doing.work(name, written)]


class Killer:
    def __init__(self, backlog, written, interval):
        self.backlog = backlog
        self.written = written
        self.interval = interval
        self.ledger = written.with_name("writes")
        self.ledger.touch()
        self.names = (f"task{number}" for number in itertools.count())

    @property
    def kills(self):
        return len(self.ledger.read_text().splitlines()) // self.interval

    def type(self, *words):
        arguments = (dict(os.environ), self.backlog.repo, words, self.ledger, self.interval)
        child = PROCESSES.Process(target=command_and_die, args=arguments)
        child.start()
        child.join()

    def ask_for(self, name):
        """The command is typed again until it has made its task."""
        while True:
            before = self.kills
            self.type("do", name)
            for task in every(self.backlog.person, "task.list", "tasks"):
                if task["title"] == name:
                    return task["id"]
            assert self.kills > before

    def take_the_whole_way(self, scenario):
        """Returns how many kills the task has met."""
        person = self.backlog.person
        repo = self.backlog.repo
        name = next(self.names)
        at_first = self.kills
        self.backlog.crew.attempts[name] = scenario(name, self.written, repo)
        task_id = self.ask_for(name)
        kills_at_each_rest = []
        while True:
            task = eventually(lambda: doing.at_rest(person, task_id), 120)
            print(self.kills, task["run"], self.ledger.read_text()[-200:])
            assert list(doing.wrong_with(person, repo, task, self.written)) == []
            if task["run"]["stage"] == "done":
                break
            assert task["run"]["stage"] != "blocked"
            kills_at_each_rest.append(self.kills)
            assert kills_at_each_rest.count(self.kills) < 3, "the advice does not help"
            words = doing.advised(task)
            assert " ".join(words) in moorage("status", cwd=repo).stdout
            self.type(*words)
        assert [*doing.left_of(person, repo, task), *doing.leftovers(person, repo)] == []
        return self.kills - at_first

    def exhaust(self, scenario):
        """Returns how many kills there were."""
        return sum(iter(lambda: self.take_the_whole_way(scenario), 0))


@pytest.fixture
def written(tmp_path):
    (tmp_path / "written").mkdir()
    return tmp_path / "written"


@pytest.mark.slow
def test_a_kill_at_every_write_loses_no_task_and_lands_none_twice(backlog, suite, written, record_property):
    """One test, so that each scenario is killed only at the writes that it adds."""
    killer = Killer(backlog, written, interval=1)
    kills = {scenario.__name__: killer.exhaust(scenario) for scenario in (honest, retry, conflict)}
    suite.set(auto=False)
    kills["held"] = killer.exhaust(honest)
    record_property("kills", kills)
    assert all(kills.values())


def test_a_kill_at_a_sample_of_writes(backlog, written):
    assert Killer(backlog, written, interval=23).take_the_whole_way(honest)


def test_other_options_after_a_kill_while_its_agent_was_started_keep_that_agent(
    backlog, written, monkeypatch
):
    start = workers.start_activity
    argv = (*dying("opened+"), "worker", "task")
    task_id = backlog.add("page", doing.work("page", written))
    with monkeypatch.context() as patch:
        patch.setattr(workers, "start_activity", lambda call, launch: start(call, replace(launch, argv=argv)))
        assert backlog.do(task_id)["run"]["stage"] == "interrupted"
    task = backlog.do(task_id, tokenBudget=50_000)
    assert task["status"] == "done", task["run"]
    assert list(doing.wrong_with(backlog.person, backlog.repo, task, written)) == []


@pytest.mark.parametrize(
    ("tasks", "seed"), [(1, 1), *(pytest.param(5, n, marks=pytest.mark.slow) for n in (2, 3))]
)
def test_kills_at_random_lose_no_task_and_land_none_twice(backlog, written, tasks, seed, record_property):
    problems, kills = doing.do_under_fire(backlog, written, tasks, seed)
    record_property("kills", kills.total())
    assert problems == []
    assert kills.total()
