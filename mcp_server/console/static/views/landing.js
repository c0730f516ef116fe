// Where a worktree's work stands, landing it, and the landing queue.

import { act, announce, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { ONCE, query } from "../live.js";
import { href } from "../route.js";
import { facts, pathList, pill, section, status, steadyRows, time, toneOf } from "../ui.js";
import { workspaceName } from "../world.js";
import { requestButton } from "./runs.js";

const AGENT_TONES = { working: "busy", waiting: "warn", failed: "bad" };

/** A hosted agent's name is its session's id, which says nothing to a reader. */
const agentName = (name) => (name.startsWith("ses-") ? label("kind", "agent") : name);
const UNDER_WAY = ["queued", "checking", "held"];

export const isReadyToLand = (work) =>
  hasWorkToLand(work) &&
  !work.dirty &&
  !work.operation &&
  work.check !== "failed" &&
  !work.conflictsWith?.some((each) => !each.workspaceId);

export const workPills = (work) =>
  work && [
    work.agents.map(({ name, state }) =>
      pill(`${agentName(name)}: ${label("agentState", state)}`, AGENT_TONES[state]),
    ),
    work.ahead > 0 && pill(t("work.ahead", { n: work.ahead }), "busy"),
    work.delivered && pill(t("work.delivered", { target: work.target }), toneOf("landed")),
    work.behind > 0 && pill(t("work.behind", { n: work.behind, target: work.target })),
    work.dirty && pill(t("work.dirty"), "warn"),
    work.check && pill(label("check", work.check), toneOf(work.check)),
    work.conflictsWith?.length > 0 && pill(t("work.wouldConflict"), "warn"),
    work.pullRequest &&
      pill(`#${work.pullRequest.number}: ${label("pullRequestState", work.pullRequest.state)}`),
  ];

export const failedSetup = ({ failedSetup: failed }) =>
  failed &&
  h(
    ".line.wraps",
    pill(t("work.setupFailed"), toneOf("failed")),
    h("a", { href: href("activity", failed.activityId) }, t("work.setupLog")),
    h("code", failed.command),
  );

export function workFacts(work) {
  if (!work?.target) return null;
  const conflict = ({ branch, workspaceId, paths, morePaths }) =>
    h(
      "p",
      workspaceId ? h("a", { href: href("worktree", workspaceId) }, branch) : branch,
      h("code.muted", ` ${paths.join(", ")}${morePaths ? `, +${morePaths}` : ""}`),
    );
  const { note } = work;
  return facts(
    [
      t("work.note"),
      note && [h("span.text", note.text), h("span.muted", ` · ${note.author} `), time(note.at)],
    ],
    [t("work.conflicts"), work.conflictsWith?.length > 0 && work.conflictsWith.map(conflict)],
  );
}

/** Whether the worktree has commits that its target lacks and that no landing is carrying there. */
export const hasWorkToLand = (work) =>
  work?.ahead > 0 && !work.delivered && !UNDER_WAY.includes(work.landing?.state);

const STRATEGIES = ["rebase", "squash", "merge"];

/** Why a plan cannot land, or nothing if it can. */
function hindrance({ uncommitted, obstacle, paths, subjects, parents, target }) {
  if (uncommitted) return [h("p", t("work.commitFirst")), pathList(uncommitted)];
  if (obstacle) return [h("p.text", obstacle), paths?.length > 0 && pathList(paths)];
  return subjects.length + parents.length === 0 && h("p", t("work.nothingToLand", { target }));
}

// What the page has polled may be a commit behind, so a dialog reads for itself.
async function readPlan(workspace, way) {
  const planned = await call(
    "overview.landingPlan",
    { workspaceId: workspace.id, ...way },
    workspace.root,
  ).catch(complain);
  return planned?.plan;
}

/** The plan for this way, which is `{pr, stack}`; or nothing, once the person has been told what hinders it. */
export async function planFor(workspace, way) {
  const plan = await readPlan(workspace, way);
  const hindered = plan && hindrance(plan);
  if (!hindered) return plan;
  await confirm({ title: workspaceName(workspace), body: hindered });
  return undefined;
}

export const commitsOf = ({ subjects }, heading) => [h("p", h("strong", heading)), pathList(subjects)];

/** A branch may gain a commit while a dialog is open. The host refuses all but what the dialog described. */
export async function queueAsPlanned(workspace, plan, way, choices = {}) {
  const pinned = { expectedHead: plan.head, expectedPlan: plan.digest };
  const asked = { workspaceId: workspace.id, waitSeconds: 0, ...pinned, ...way, ...choices };
  if (await act("workspace.land", asked, workspace.root)) announce(t("work.queued"));
}

export async function land(workspace, work, stack = false) {
  const plan = await planFor(workspace, { stack });
  if (!plan) return;
  const title = workspaceName(workspace);
  const members = [...plan.parents, plan];
  let strategy = "";
  const counted = { n: members.flatMap((each) => each.subjects).length, target: plan.target };
  const body = [
    h("p", plan.hasCheck ? t("work.landWarning", counted) : t("work.landUntested", counted)),
    plan.skipsTests && h(".notice.warn", t("work.skipsTests")),
    plan.parents.length > 0
      ? [h("p", t("stack.inOrder")), members.map((each) => commitsOf(each, each.branch))]
      : pathList(plan.subjects),
    plan.note && h("p.muted", plan.note),
    workFacts(work),
    h(
      "label.line",
      t("work.strategy"),
      h(
        "select",
        { onchange: (event) => (strategy = event.target.value) },
        h("option", { value: "" }, t("work.usualStrategy")),
        STRATEGIES.map((value) => h("option", { value }, label("strategy", value))),
      ),
    ),
  ];
  const action = plan.skipsTests ? t("work.landUnchecked") : t("work.land");
  if (!(await confirm({ title, body, action, isDangerous: plan.skipsTests }))) return;
  const choices = { strategy: strategy || undefined, unchecked: plan.skipsTests };
  await queueAsPlanned(workspace, plan, { stack }, choices);
}

const LATEST_SHOWN = 3;

function lastLines(activityId) {
  const text = query("activity.readLogs", { activityId, tailLines: 20 }, ONCE).data?.text;
  return text && h("pre.capped", { follow: true, tabindex: 0 }, text);
}

export function verdictOf(tests, concerns = []) {
  const failure = ({ id, message, cause }) =>
    h(
      "p",
      pill(label("cause", cause), cause === "branch" ? "bad" : "warn"),
      h("code.text", ` ${id}: ${message}`),
    );
  return [
    tests && h("p.muted", t("work.tests", tests)),
    tests?.failures.map(failure),
    concerns.map((concern) => h("p.text", concern)),
  ];
}

/** All that is under way, and the latest that have ended: of the project, or of one branch. */
export function landingQueue(projectId, ofBranch = undefined) {
  const all = query("overview.landings", { projectId }).data?.landings ?? [];
  const own = all.filter((each) => ofBranch === undefined || each.branch === ofBranch);
  const shown = own.filter(
    (each, index) => UNDER_WAY.includes(each.state) || index < (ofBranch ? 1 : LATEST_SHOWN),
  );
  const earlier =
    own.length > shown.length && h("a.end", { href: href("activities") }, t("work.earlierLandings"));
  const entry = ({ id, state, branch, target, reason, note, paths, tests, concerns, createdAt, requestId }) =>
    h(
      ".item.wraps",
      { key: id },
      status(state),
      h("code.grow.clip", `${branch} → ${target}`),
      time(createdAt),
      state === "held" && requestButton({ id: requestId }),
      h("a.button.small", { href: href("activity", id) }, t("activities.log")),
      (reason || note || tests || concerns) &&
        h(
          ".why.stack",
          h("p.muted", [state !== "held" && reason, note].filter(Boolean).join(" ")),
          verdictOf(tests, concerns),
          paths?.length > 0 && pathList(paths),
          ofBranch && state === "failed" && lastLines(id),
        ),
    );
  return shown.length > 0 && section(t("work.queue"), steadyRows("landings", shown.map(entry)), earlier);
}
