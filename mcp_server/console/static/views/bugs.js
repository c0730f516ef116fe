// A loop's bugs, each with its history.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { list } from "../live.js";
import { button, empty, facts, loaded, moreButton, pill, status, time, timeline, toneOf } from "../ui.js";

const SEVERITY_TONES = { critical: "bad", high: "bad", medium: "warn" };

function closing(loopId, bug, others) {
  const name = `original ${bug.id}`;
  const close = (given) => act("devloop.resolve", { loopId, action: "closeBug", bugId: bug.id, ...given });
  const choices = others.map(({ id, title }) => h("option", { key: id, value: id }, title));
  return h(
    ".line.wraps",
    button(label("state", "wontfix"), () => close({ bugStatus: "wontfix" })),
    others.length > 0 && [
      button(t("bugs.duplicateOf"), () =>
        close({ bugStatus: "duplicate", duplicateOf: typed(name) ?? others[0].id }),
      ),
      field("select", name, { initial: others[0].id, "aria-label": t("bugs.duplicateOf") }, choices),
    ],
  );
}

function bugItem(loopId, bug, all) {
  const move = ({ ts, to, by, note }) => ({
    key: `${ts} ${to}`,
    at: ts,
    tone: toneOf(to),
    what: `${label("state", to)} · ${label("role", by)}`,
    detail: note,
  });
  return h(
    "details.card",
    { key: bug.id },
    h(
      "summary",
      status(bug.status),
      h("span.grow.clip", bug.title),
      pill(label("severity", bug.severity), SEVERITY_TONES[bug.severity]),
      time(bug.discovered_at),
    ),
    h(
      ".stack",
      h("pre", bug.detail),
      facts(
        [t("loop.units"), bug.affected_units.join(", ")],
        [t("bugs.test"), bug.test_name && h("code", bug.test_name)],
        [t("bugs.cause"), label("category", bug.category)],
        [t("bugs.duplicateOf"), bug.duplicate_of],
        ["ID", h("code", bug.id)],
      ),
      timeline(bug.status_history.map(move).reverse()),
      ["open", "fixing"].includes(bug.status) &&
        closing(
          loopId,
          bug,
          all.filter((each) => each !== bug),
        ),
    ),
  );
}

export function bugs({ project }) {
  const source = list("devloop.bugs", "bugs", { loopId: project.id });
  return loaded(source, (data) =>
    data.bugs.length
      ? [
          h(
            ".stack",
            data.bugs.map((bug) => bugItem(project.id, bug, data.bugs)),
          ),
          moreButton(source),
        ]
      : empty(t("bugs.none"), t("bugs.noneHelp")),
  );
}
