// A development loop: how far it is, who is working, and what it needs from a person.

import { h } from "../dom.js";
import { field, forget, labelled, typed } from "../forms.js";
import { compact, label, number, t } from "../i18n.js";
import { ONCE, list, watch } from "../live.js";
import { go, href } from "../route.js";
import {
  actions,
  button,
  empty,
  facts,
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
import { loopState, projectLink } from "../world.js";
import { bugs } from "./bugs.js";
import { modelTrouble } from "./conversation.js";
import { documents } from "./documents.js";
import { findings } from "./findings.js";
import { graph } from "./graph.js";
import { accept, landLoop, resolveAndGoOn, runHosted, steering } from "./steering.js";
import { changes } from "./changes.js";
import { landingQueue } from "./landing.js";
import { requestButton } from "./runs.js";
import { pages } from "../api.js";

function lastFailures(loopId, unit) {
  const path = `units/${unit.id}/runs/${unit.last_run}/result.json`;
  const text = watch(
    `result ${loopId} ${path}`,
    () => pages("devloop.readDoc", "text", { loopId, path }),
    ONCE,
  ).data?.text;
  return text && JSON.parse(text);
}

/** Why a unit is blocked: its failures, and what its coder last made of it. */
function lastAttempt(loopId, unit) {
  const failure = ({ test, hint, stack }) =>
    h("details", h("summary", h("span.text", `${test}: ${hint}`)), h("pre", stack));
  return [
    unit.last_run && h(".capped", lastFailures(loopId, unit)?.failures.map(failure)),
    h("details", h("summary", t("loop.lastAttempt")), changes({ loopId, unitId: unit.id })),
  ];
}

function unitGraph(loop, chosen) {
  const { project, units, agents } = loop;
  // Only a driver looks at a finished run, so without one nothing is known to be under way.
  const isAtWork = (unit) => agents.some((each) => each.unitId === unit.id && each.status === "running");
  const stateOf = (unit) =>
    loopState(loop) === "undriven" && ["coding", "testing"].includes(unit.status) && !isAtWork(unit)
      ? "undriven"
      : unit.status;
  const nodes = units.map((unit) => ({
    id: unit.id,
    needs: unit.depends_on,
    state: stateOf(unit),
    aside: unit.retries > 0 && t("loop.retried", { n: unit.retries }),
    href: href("loop", project.id, "progress", unit.id === chosen ? null : unit.id),
  }));
  const unit = units.find((each) => each.id === chosen);
  const file = (path, text) =>
    h("a", { href: href("loop", project.id, "documents", `units/${chosen}/${path}`) }, text);
  return h(
    ".card.stack",
    graph(nodes, chosen),
    unit &&
      facts(
        [t("loop.unit"), h("code", unit.id)],
        [t("common.state"), [status(stateOf(unit)), " ", unit.reason]],
        [t("loop.dependsOn"), unit.depends_on.join(", ")],
        [t("loop.retries"), `${unit.retries} / ${unit.retry_budget}`],
        [t("loop.contract"), file("contract.json", unit.contract_hash)],
        [t("loop.lastRun"), unit.last_run && file(`runs/${unit.last_run}/result.json`, unit.last_run)],
      ),
  );
}

/** The code, beside the results of the tests that judged it. */
function shipped({ project, projectId, branch, units }) {
  const result = (unit) => {
    const found = unit.last_run && lastFailures(project.id, unit);
    return [
      unit.id,
      found && [status(found.ok ? "passed" : "failed"), ` ${found.summary.passed} / ${found.summary.total}`],
    ];
  };
  return [
    facts(...units.slice(0, 20).map(result)),
    units.length > 20 && h("p.muted", t("common.cut", { n: 20 })),
    landingQueue(projectId, branch),
    changes({ loopId: project.id }),
  ];
}

function revisions({ project, revisions: newest }, doc = "sdd", from = undefined, to = undefined) {
  const later = Number(to ?? newest[doc]);
  const earlier = Number(from ?? Math.max(later - 1, 1));
  const choice = (name, value, options, choose) =>
    labelled(
      name,
      h(
        "select",
        { value, onchange: (event) => go("loop", project.id, "revisions", ...choose(event.target.value)) },
        options.map(([each, text]) => h("option", { value: each }, text)),
      ),
    );
  const numbers = Array.from({ length: newest[doc] }, (_, at) => [
    at + 1,
    t("documents.revision", { rev: at + 1 }),
  ]);
  return [
    h(
      ".line.wraps",
      choice(
        t("common.kind"),
        doc,
        ["prd", "sdd"].map((each) => [each, label("document", each)]),
        (each) => [each],
      ),
      choice(t("loop.from"), earlier, numbers, (each) => [doc, each, later]),
      choice(t("loop.to"), later, numbers, (each) => [doc, earlier, each]),
    ),
    later > 0 && changes({ loopId: project.id, doc, revs: [earlier, later] }, { every: ONCE }),
  ];
}

function escalationCard({ id, kind, reason, unitId, answers }, loop) {
  const { project, units } = loop;
  const unit = kind === "retry_budget" && units.find((each) => each.id === unitId);
  const prefix = `escalation ${id} `;
  const needs = (what) => answers.some((each) => each.needs === what);
  const suggested = project.token_budget * 2;
  const give = (answer) => async () => {
    const given = {
      text: typed(`${prefix}text`)?.trim() || undefined,
      tokenBudget: answer.needs === "tokenBudget" ? Number(typed(`${prefix}budget`) ?? suggested) : undefined,
    };
    const result = await resolveAndGoOn(loop, {
      escalationId: id,
      action: answer.action,
      ...given,
    });
    if (result) forget(prefix);
  };
  return h(
    "section.notice.warn.stack.escalation",
    { key: id },
    h(".line", h("strong", label("escalation", kind)), unitId && h("code", unitId)),
    h("p.text.capped", reason),
    unit && lastAttempt(project.id, unit),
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
    loop.wasHosted && h("p.muted", t("loop.willGoOn")),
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

const escalationLink = ({ project, escalation }) =>
  h(
    ".notice.warn.line",
    h("strong.grow", label("escalation", escalation.kind)),
    h("a", { href: href("loop", project.id) }, t("loop.decide")),
  );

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

/** A decision is recorded after its action's name, as in `raiseBudget: …`, and may name a `testCommand`. */
const decisionInWords = (summary) =>
  summary
    .replace(/^\w+: /, "")
    .replace(/\b(test|serve|setup|regression|acceptance)Command\b/g, "the $1 command")
    .trim();

const events = (all) =>
  timeline(
    all.map(({ ts, source, kind, summary, ref }) => ({
      key: `${ts} ${kind} ${ref} ${summary}`,
      at: ts * 1000,
      tone: toneOf(kind.split("_").pop()),
      what: [
        kind.startsWith("bug_") && [
          h("strong", t("bugs.event", { state: label("state", kind.slice("bug_".length)) })),
          " ",
        ],
        h("span.text", kind === "human_decision" ? decisionInWords(summary) : summary.trim()),
        source !== "system" && h("span.muted", ` · ${label("role", source)}`),
      ],
    })),
  );

const troubleOf = ({ status: state, hosted, sessionId }) =>
  hosted && state === "running" && sessionId && modelTrouble(sessionId);

const statusOf = (loopId) => list("devloop.status", "units", { loopId }, { most: Infinity });

/** Whether the model of one of a listed loop's agents is failing, or slow to answer. */
export const waitsForModel = (loop) =>
  ["prd_drafting", "running"].includes(loopState(loop)) && statusOf(loop.id).data?.agents.some(troubleOf);

function troubleNotice(agent) {
  const { stepId, role, unitId, sessionId } = agent;
  const trouble = troubleOf(agent);
  const who = h("a", { href: href("session", sessionId) }, label("role", role), " ", unitId);
  return trouble && h(".notice.warn.trouble", { key: stepId }, who, h("p.text", trouble));
}

function progress(loop, unitId) {
  const { units, agents, jobs, recent, controllerActivityId } = loop;
  const controller =
    controllerActivityId && jobRow({ kind: "controller", activityId: controllerActivityId, unitId: null });
  return [
    figures(loop),
    findings(loop),
    section(t("loop.units"), units.length ? unitGraph(loop, unitId) : h("p.muted", t("loop.noUnits"))),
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

/** A landing that is held needs an answer, and a loop that has landed needs nothing. */
function landingButton(loop) {
  if (!loop.project.status.startsWith("shipped") || loop.landedOn) return null;
  if (loop.heldForRequestId) return requestButton({ id: loop.heldForRequestId });
  return button(t("work.land"), () => landLoop(loop), primary);
}

const TABS = { progress, changes: shipped, revisions, timeline: wholeTimeline, bugs, documents, steering };

export function loopView(loopId, tab = "progress", ...rest) {
  if (!Object.hasOwn(TABS, tab)) return null;
  return loaded(statusOf(loopId), (loop) => [
    header(
      loop.project.name,
      status(loopState(loop)),
      ["prd_drafting", "running"].includes(loopState(loop)) && pill(label("driver", loop.driver), "busy"),
      projectLink(loop.projectId, "loops"),
      h("code.muted.clip", loop.branch),
      actions(
        ["prd_drafting", "running"].includes(loop.project.status) &&
          !loop.controllerActivityId &&
          button(t("loop.run"), () => runHosted(loop)),
        loop.project.status === "shipped" && button(t("loop.accept"), () => accept(loop)),
        landingButton(loop),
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
      loop.escalation && (tab === "progress" ? escalationCard(loop.escalation, loop) : escalationLink(loop)),
      loopState(loop) === "undriven" && h(".notice.warn", t("loop.undriven")),
      loop.agents.map(troubleNotice),
      loop.warnings?.map((warning) => h(".notice.warn", warning)),
      TABS[tab](loop, ...rest),
    ),
  ]);
}
