"""Commands that write JUnit reports."""

import shlex
from xml.sax.saxutils import quoteattr


def report_of(**results):
    """Each result is `passed`, `skipped`, or a failure's message."""
    cases = []
    for name, result in results.items():
        inside = {"passed": "", "skipped": "<skipped/>"}.get(
            result, f"<failure message={quoteattr(result)}/>"
        )
        cases.append(f'<testcase classname="suite" name="{name}" time="1">{inside}</testcase>')
    return f"<testsuite>{''.join(cases)}</testsuite>"


def writing(**results):
    return f'printf %s {shlex.quote(report_of(**results))} > "$MOORAGE_JUNIT/report.xml"'
