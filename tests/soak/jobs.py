"""Jobs under kills: one is called finished, and what needs it starts, only if it has ended well.

The file `job.local` of a worktree holds a token and how its job is to end. The services leave marks, which are files
named after that token: `TOKEN.well` when the job is about to exit 0 of its own accord, and `TOKEN.next` or
`TOKEN.early` when what needs it starts, after that or without it.
"""

import json

from tests.soak.spare_worktrees import spare_worktree

EXPECTED = ("job finished", "job unfinished", "job followed")
ENDINGS = ("well", "well", "failed", "signalled", "stopped")


def services(ledger):
    """Lines for .moorage.toml."""
    mark = f"{ledger.job_marks}/$token"
    job = f"""test -e job.local || exit 0
read token ending < job.local
trap 'exit 0' TERM
echo begun
sleep 0.3
case $ending in
  well) touch {mark}.well ;;
  failed) exit 3 ;;
  signalled) kill -9 $$ ;;
  stopped) sleep 900 & wait ;;
esac"""
    follower = f"""if test -e job.local; then
  read token ending < job.local
  if test -e {mark}.well; then touch {mark}.next; else touch {mark}.early; fi
fi
sleep 900"""
    return (
        f"services.job = {{ command = {json.dumps(job)}, once = true }}\n"
        f'services.follower = {{ command = {json.dumps(follower)}, port = false, needs = ["job"] }}\n'
    )


def run_job(me):
    workspace_id = spare_worktree(me, "job worktree")
    if not _bring_down(me, workspace_id):  # What is left would read the next token.
        return
    token = me.token()
    ending = me.random.choice(ENDINGS)
    (me.root(workspace_id) / "job.local").write_text(f"{token} {ending}\n")
    seconds = 0 if ending == "stopped" else 20
    up = me.change("activity.up", workspaceId=workspace_id, services=["follower"], waitSeconds=seconds)
    (job,) = (service for service in up["services"] if service["name"] == "job")
    if job.get("finished"):
        has_ended_well = (me.ledger.job_marks / f"{token}.well").exists()
        me.expect(has_ended_well, f"a job that was to end as {ending!r} is called finished: {job}")
        me.ledger.outcomes["job finished"] += 1
    else:
        me.expect("problem" in job, f"a job has neither finished nor a problem: {job}")
        me.ledger.outcomes["job unfinished"] += 1
    if ending == "stopped":
        job_id = job["activity"]["id"]
        me.read("activity.wait", activityId=job_id, pattern="begun", waitSeconds=10)
        me.person.call("activity.stop", activityId=job_id, waitSeconds=10)
        follower_id = up["services"][-1]["activity"]["id"]
        me.read("activity.wait", activityId=follower_id, waitSeconds=2)
    _bring_down(me, workspace_id)


def _bring_down(me, workspace_id):
    """Returns whether all have ended."""
    down = me.change("activity.down", workspaceId=workspace_id, waitSeconds=20)
    return all("exit" in service["activity"] for service in down["services"])


def nothing_follows_an_unfinished_job(person, ledger, home):
    ledger.outcomes["job followed"] += len(list(ledger.job_marks.glob("*.next")))
    for mark in ledger.job_marks.glob("*.early"):
        yield f"what needs the job of {mark.stem} started, though that had not ended well"


CHECKS = (nothing_follows_an_unfinished_job,)
