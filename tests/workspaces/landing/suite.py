"""A project whose check writes a report, and that runs in milliseconds. Each file in tests/ is one shell test."""

from tests.support.clients import eventually
from tests.support.repos import commit

RUNNER = r"""echo "$(git rev-parse HEAD)" >> "$OUTSIDE/runs"
code=0; cases=""
for test in tests/*; do
  message=$(sh "$test" 2>&1)
  case $? in
    0) result="" ;;
    77) result="<skipped/>" ;;
    *) result="<failure message='$message'/>"; code=1 ;;
  esac
  cases="$cases<testcase name='$test'>$result</testcase>"
done
echo "<testsuite>$cases</testsuite>" > "$MOORAGE_JUNIT/report.xml"
exit $code
"""
TESTS = {
    "tests/app": 'if [ -e broken ]; then echo "the app is broken"; exit 1; fi\n',
    "tests/flags": "! { [ -e left ] && [ -e right ]; }\n",
    "tests/moody": 'if [ -e "$OUTSIDE/fail-once" ]; then rm "$OUTSIDE/fail-once"; exit 1; fi\n',
    "tests/slow": '[ -e slow ] || exit 0; touch "$OUTSIDE/began-$(cat slow)"\n'
    'until [ -e "$OUTSIDE/open" ]; do sleep 0.02; done\n',
}


def end_of(caller, landing):
    return caller.call("workspace.landing", landingId=landing["id"], waitSeconds=60)["landing"]


class Suite:
    def __init__(self, repo, person, outside):
        self.repo = repo
        self.person = person
        self.outside = outside
        outside.mkdir()
        commit(repo, {"run.sh": RUNNER, **TESTS})
        self.set(auto=True)

    def set(self, *, auto, more=""):
        text = f'check = "sh run.sh"\n{more}\n[env]\nOUTSIDE = "{self.outside}"\n[land]\nauto = {str(auto).lower()}\n'
        commit(self.repo, {".moorage.toml": text})
        self.person.call("workspace.trust")

    @property
    def runs(self):
        """The commit of each run so far."""
        path = self.outside / "runs"
        return path.read_text().split() if path.exists() else []

    def fail_once(self):
        (self.outside / "fail-once").touch()

    def await_slow(self, name):
        """Until the check of a branch whose file `slow` holds this name is waiting."""
        eventually((self.outside / f"began-{name}").exists)

    def open(self):
        (self.outside / "open").touch()
