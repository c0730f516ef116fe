// A loop's bugs, each with its history.

import { confirm } from "../acting.js";
import { h } from "../dom.js";
import { field, form, sendDraft, submitButton, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { list } from "../live.js";
import {
  button,
  empty,
  facts,
  loaded,
  moreButton,
  pill,
  status,
  steadyRows,
  time,
  timeline,
  toneOf,
} from "../ui.js";
import { resolve } from "./steering.js";

const SEVERITY_TONES = { critical: "bad", high: "bad", medium: "warn" };

function closing(loopId, bug, others) {
  const name = `original ${bug.id}`;
  const close = async (given) =>
    (await confirm({ title: bug.title, body: h("p", t("bugs.closeWarning")), action: t("bugs.close") })) &&
    resolve({ loopId, action: "closeBug", bugId: bug.id, ...given });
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
  const isOpen = ["open", "fixing"].includes(bug.status);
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
      h(
        "span.grow.clip",
        { class: !isOpen && "muted" },
        isOpen ? bug.title : t("bugs.was", { title: bug.title }),
      ),
      isOpen && pill(label("severity", bug.severity), SEVERITY_TONES[bug.severity]),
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
      !isOpen &&
        h(
          ".line",
          button(t("bugs.reopen"), () => resolve({ loopId, action: "reopenBug", bugId: bug.id })),
        ),
      isOpen &&
        closing(
          loopId,
          bug,
          all.filter((each) => each !== bug),
        ),
    ),
  );
}

function reportForm(loopId) {
  const name = `bug ${loopId}`;
  const severities = ["critical", "high", "medium", "low"].map((value) =>
    h("option", { value }, label("severity", value)),
  );
  return form(
    ".composer",
    () =>
      sendDraft(name, (text) =>
        resolve({ loopId, action: "fileBug", text, severity: typed(`${name} severity`) }),
      ),
    field("textarea", name, { rows: 1, placeholder: t("bugs.report"), "aria-label": t("bugs.report") }),
    field("select", `${name} severity`, { initial: "medium", "aria-label": t("bugs.severity") }, severities),
    submitButton(t("common.send")),
  );
}

export function bugs({ project }) {
  const source = list("devloop.bugs", "bugs", { loopId: project.id });
  const shown = ({ bugs: all }) =>
    all.length
      ? [
          steadyRows(
            `bugs ${project.id}`,
            all.map((bug) => bugItem(project.id, bug, all)),
            ".stack.bugs",
          ),
          moreButton(source),
        ]
      : empty(t("bugs.none"), t("bugs.noneHelp"));
  return [
    !["shipped-final", "abandoned"].includes(project.status) && reportForm(project.id),
    loaded(source, shown),
  ];
}
