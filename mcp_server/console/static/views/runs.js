// Following work: each task on its way to the target, and each agent.

import { act, confirm } from "../acting.js";
import { h } from "../dom.js";
import { compact, label, t } from "../i18n.js";
import { query } from "../live.js";
import { href } from "../route.js";
import { button, pill, problem, section, steadyRows, time } from "../ui.js";
import { findProject, overview, workspaceTag } from "../world.js";
import { goToApprovals } from "./approvals.js";
import { runButton } from "./doing.js";

/** In the order in which they are listed: what needs a person comes first. */
const GROUPS = [
  {
    name: "needsYou",
    tone: "warn",
    stages: ["asking", "held", "blocked", "paused", "interrupted", "stopped"],
  },
  {
    name: "atWork",
    tone: "busy",
    stages: ["preparing", "working", "committing", "syncing", "checking", "cleaning"],
  },
  { name: "waiting", tone: "idle", stages: ["waiting", "pull-request", "released"] },
  { name: "done", tone: "good", stages: ["done"] },
];
const AGENT_TONES = { waiting: "warn", failed: "bad", working: "busy", unknown: "warn", idle: "idle" };

const groupOf = ({ stage }) => GROUPS.find(({ stages }) => stages.includes(stage)) ?? GROUPS[2];
export const stagePill = (run) => pill(label("stage", run.stage), groupOf(run).tone);

const runsSource = () => query("overview.runs");

function agentsSource() {
  const repositories = overview().projects.filter((each) => each.hostProjectId && !each.folder);
  return query("overview.agents", { projectIds: repositories.map((each) => each.hostProjectId) }, 3000);
}

function agentState({ state, detail }) {
  const ending = state === "idle" && ["finished", "stopped"].includes(detail);
  return ending ? label("doing", detail) : label("agentState", state);
}

export const requestButton = (request) =>
  request && button(t("doing.openRequest"), () => goToApprovals(request.id), { class: "small primary" });

/** One worker may have several tasks, and stopping it stops them all. */
function stopButton({ title, run }) {
  const sharing = (runsSource().data?.runs ?? []).filter(
    (each) => each.canStop && each.run.activityId === run.activityId,
  );
  const stop = async () => {
    const body = [
      h("p", t("doing.stopWarning")),
      h(
        "ul.capped",
        sharing.map((each) => h("li", each.title)),
      ),
    ];
    if (await confirm({ title, body, action: t("doing.stop") }))
      await act("activity.stop", { activityId: run.activityId });
  };
  const name = t("doing.actOn", { action: t("doing.stop"), title });
  return button(t("doing.stop"), stop, { class: "small", "aria-label": name });
}

/** A reason is written for a terminal. Its command to read a log becomes a link. */
function withLogLinks(reason) {
  const linkIfId = (part, index) =>
    index % 2 ? h("a", { href: href("activity", part) }, t("activities.log")) : part;
  return reason.split(/`moorage logs (act-\w+)`/).map(linkIfId);
}

function reasonOf({ run, waitsFor }) {
  const isWaiting = run.stage === "waiting" && waitsFor.length > 0;
  return isWaiting
    ? t("doing.waitsFor", { titles: waitsFor.join(", ") })
    : run.reason && withLogLinks(run.reason);
}

function runRow(entry) {
  const { id, title, run, tokenBudget, workspaceId } = entry;
  const request = overview().approvals.find(
    (each) => each.id === run.requestId || each.sessionId === run.agentId,
  );
  const agent = agentsSource().data?.agents.find((each) => run.agentId && each.sessionId === run.agentId);
  const isOver = ["done", "released"].includes(run.stage);
  const reason = reasonOf(entry);
  const details = [
    overview().projects.length > 1 && findProject(entry.projectId)?.name,
    agent && h("a", { href: href("session", run.agentId) }, t("doing.agentIs", { state: agentState(agent) })),
    run.attempts > 0 && t("doing.attempts", { n: run.attempts }),
    run.tests && t("doing.tests", run.tests),
    run.tokens > 0 && t("doing.tokens", { used: compact(run.tokens), budget: compact(tokenBudget) }),
    workspaceId && !isOver && h("a", { href: href("worktree", workspaceId) }, t("doing.changes")),
  ].filter(Boolean);
  return h(
    ".run",
    { key: id },
    h(
      ".line",
      stagePill(run),
      h("span.grow", h("a.item", { href: href("task", id) }, title)),
      requestButton(request),
      entry.canGoOn && runButton(entry, t("doing.goOn"), { class: "small" }),
      entry.canStop && stopButton(entry),
    ),
    h(
      ".line.wraps.links.muted",
      details.map((each) => h("span", each)),
    ),
    reason && h("p.muted.text.reason", reason),
  );
}

export function runOfTask(taskId) {
  const runs = query("overview.runs", { taskId }).data?.runs ?? [];
  return runs.length > 0 && section(t("doing.itsRun"), h(".card.flush.rows", runs.map(runRow)));
}

export const runsUnderWay = () => (runsSource().data?.runs ?? []).filter(({ run }) => run.stage !== "done");

export const needsAPerson = ({ run }) => groupOf(run) === GROUPS[0];

export function runsSection() {
  const { data, error } = runsSource();
  const groups = GROUPS.map((group) => ({
    ...group,
    runs: (data?.runs ?? []).filter(({ run }) => groupOf(run) === group),
  })).filter(({ runs }) => runs.length > 0);
  const counts = groups
    .filter(({ name }) => name !== "done")
    .map(({ name, tone, runs }) => pill(`${label("doing", name)}: ${runs.length}`, tone));
  const rows = groups.flatMap(({ runs }) => runs.map(runRow));
  return [
    error && problem(error),
    rows.length > 0 && section(h("span.line.wraps", t("doing.runs"), counts), steadyRows("runs", rows)),
  ];
}

function agentRow(agent, index) {
  const { name, title, sessionId, workspaceId, state, since } = agent;
  const address = sessionId ? href("session", sessionId) : href("worktree", workspaceId);
  return h(
    "a.item",
    { key: sessionId ?? `${workspaceId} ${name} ${index}`, href: address },
    pill(agentState(agent), AGENT_TONES[state]),
    h(".grow.clip", sessionId ? (title ?? label("kind", "agent")) : name),
    workspaceTag(workspaceId, { withProject: true }),
    time(since),
  );
}

/** A task's agent is in that task's row, and is left out here. */
export function agentsSection() {
  const { data, error } = agentsSource();
  const ofTasks = new Set(runsSource().data?.runs.map(({ run }) => run.agentId));
  const order = Object.keys(AGENT_TONES);
  const agents = (data?.agents ?? [])
    .filter(({ sessionId }) => !sessionId || !ofTasks.has(sessionId))
    .sort((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  return [
    error && problem(error),
    agents.length > 0 && section(t("doing.agents"), steadyRows("agents", agents.map(agentRow))),
  ];
}
