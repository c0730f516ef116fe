// A development loop: how far it is, who is working, and what it needs from a person.

import { act, announce } from "../acting.js";
import { h } from "../dom.js";
import { field, forget, labelled, typed } from "../forms.js";
import { compact, label, number, t } from "../i18n.js";
import { list } from "../live.js";
import { href } from "../route.js";
import {
  actions,
  button,
  empty,
  header,
  loaded,
  meter,
  moreButton,
  pill,
  primary,
  section,
  status,
  tabs,
  timeline,
  toneOf,
} from "../ui.js";
import { projectLink } from "../world.js";
import { bugs } from "./bugs.js";
import { documents } from "./documents.js";
import { unitGraph } from "./graph.js";
import { accept, runHosted, steering } from "./steering.js";

function escalationCard({ id, kind, reason, unitId, answers }, project) {
  const prefix = `escalation ${id} `;
  const needs = (what) => answers.some((each) => each.needs === what);
  const suggested = project.token_budget * 2;
  const give = (answer) => async () => {
    const given = {
      text: typed(`${prefix}text`)?.trim() || undefined,
      tokenBudget: answer.needs === "tokenBudget" ? Number(typed(`${prefix}budget`) ?? suggested) : undefined,
    };
    const result = await act("devloop.resolve", {
      loopId: project.id,
      escalationId: id,
      action: answer.action,
      ...given,
    });
    if (!result) return;
    forget(prefix);
    announce(result.done);
  };
  return h(
    "section.notice.warn.stack.escalation",
    { key: id },
    h(".line", h("strong", label("escalation", kind)), unitId && h("code", unitId)),
    h("p.text.capped", reason),
    (needs("text") || kind === "retry_budget") &&
      labelled(
        needs("text") ? t("loop.yourAnswer") : t("loop.advice"),
        field("textarea", `${prefix}text`, { rows: 2 }),
      ),
    needs("tokenBudget") &&
      labelled(
        t("loop.newBudget"),
        field("input", `${prefix}budget`, { type: "number", min: 1, initial: suggested }),
      ),
    h(
      ".line.wraps",
      answers.map((each, index) =>
        button(label("answer", each.action, each.label), give(each), {
          ...(index ? {} : primary),
          title: each.label,
        }),
      ),
    ),
  );
}

const figure = (name, value, ...rest) => h(".card.figure", h("span.muted", name), h("strong", value), rest);

function figures({ project, units, l2GateOpen, l2Rounds, l2Budget, openBugCount }) {
  const passed = units.filter((unit) => unit.status === "passed").length;
  const { token_used: used, token_budget: budget } = project;
  return h(
    ".figures",
    figure(
      t("loop.unitsPassed"),
      `${passed} / ${units.length}`,
      meter(passed, units.length, t("loop.unitsPassed")),
    ),
    figure(
      t("loop.budget"),
      h("span", { title: `${number(used)} / ${number(budget)}` }, `${compact(used)} / ${compact(budget)}`),
      used
        ? meter(used, budget, t("loop.budget"), used >= budget * 0.9 ? "warn" : "busy")
        : h("span.muted", t("loop.unmetered")),
    ),
    figure(
      t("loop.integration"),
      l2GateOpen ? t("loop.gateOpen") : t("loop.gateClosed"),
      h("span.muted", t("loop.rounds", { used: l2Rounds, budget: l2Budget })),
    ),
    figure(t("loop.openBugs"), h("a", { href: href("loop", project.id, "bugs") }, openBugCount)),
  );
}

function agentRow({
  stepId,
  role,
  unitId,
  status: state,
  hosted,
  sessionId,
  currentStep,
  totalSteps,
  progress,
}) {
  const position = `${currentStep + 1}/${totalSteps}`;
  const doing = progress.split(` ${position} `).slice(1).join(` ${position} `);
  const driver = label("kind", hosted ? "agent" : "client");
  return h(
    ".item",
    { key: stepId },
    h("strong", label("role", role), totalSteps > 0 && ` ${position}`),
    unitId && h("code", unitId),
    h("span.muted.grow.clip", doing),
    totalSteps > 0 && state !== "done" && meter(currentStep, totalSteps, label("role", role), "busy"),
    sessionId && h("a", { href: href("session", sessionId) }, driver),
    status(state),
  );
}

const jobRow = ({ kind, unitId, activityId }) =>
  h(
    ".item",
    { key: `${kind} ${unitId}` },
    h("strong", label("job", kind)),
    h("code.grow", unitId),
    activityId && h("a.button.small", { href: href("activity", activityId) }, t("activities.log")),
  );

const events = (all) =>
  timeline(
    all.map(({ ts, source, kind, summary, ref }) => ({
      key: `${ts} ${kind} ${ref} ${summary}`,
      at: ts * 1000,
      tone: toneOf(kind.split("_").pop()),
      what: [
        h("span.text", summary.trim()),
        source !== "system" && h("span.muted", ` · ${label("role", source)}`),
      ],
    })),
  );

function progress(loop, unitId) {
  const { project, units, agents, jobs, recent, controllerActivityId } = loop;
  const controller = controllerActivityId && jobRow({ kind: "controller", activityId: controllerActivityId });
  return [
    figures(loop),
    section(
      t("loop.units"),
      units.length ? unitGraph(project.id, units, unitId) : h("p.muted", t("loop.noUnits")),
    ),
    (agents.length > 0 || jobs.length > 0 || controller) &&
      section(t("loop.atWork"), h(".card.flush.rows", controller, jobs.map(jobRow), agents.map(agentRow))),
    section(t("loop.lately"), events(recent)),
  ];
}

function wholeTimeline({ project }) {
  const source = list("devloop.timeline", "events", { loopId: project.id });
  return loaded(source, (data) =>
    data.events.length ? [events(data.events), moreButton(source)] : empty(t("loop.noEvents")),
  );
}

const TABS = { progress, timeline: wholeTimeline, bugs, documents, steering };

export function loopView(loopId, tab = "progress", ...rest) {
  if (!Object.hasOwn(TABS, tab)) return null;
  return loaded(list("devloop.status", "units", { loopId }, { most: Infinity }), (loop) => [
    header(
      loop.project.name,
      status(loop.project.status),
      projectLink(loop.projectId, "loops"),
      h("code.muted.clip", loop.branch),
      actions(
        ["prd_drafting", "running"].includes(loop.project.status) &&
          !loop.controllerActivityId &&
          button(t("loop.run"), () => runHosted(loop)),
        loop.project.status === "shipped" && button(t("loop.accept"), () => accept(loop), primary),
      ),
    ),
    tabs(
      Object.keys(TABS).map((each) => [
        href("loop", loopId, each),
        label("loopTab", each),
        each === tab,
        each === "bugs" && loop.openBugCount,
      ]),
    ),
    h(
      ".body",
      { key: tab, class: tab === "documents" && "fills" },
      loop.escalation && escalationCard(loop.escalation, loop.project),
      TABS[tab](loop, ...rest),
    ),
  ]);
}
