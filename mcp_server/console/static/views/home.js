// The first view: what needs a person, and how each project stands.

import { act, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { href } from "../route.js";
import {
  actions,
  button,
  empty,
  header,
  meter,
  moreButton,
  pill,
  problem,
  section,
  status,
  steadyRows,
  time,
} from "../ui.js";
import {
  findWorkspace,
  loopState,
  loopsOf,
  loopsSource,
  overview,
  workSource,
  workspaceTag,
} from "../world.js";
import { failuresSource, markFailuresSeen, notificationOffer } from "../waiting.js";
import { isReadyToLand, workPills } from "./landing.js";
import { activityRows } from "./activities.js";
import { newTaskForm } from "./doing.js";
import { agentsSection, needsAPerson, runsSection, runsUnderWay } from "./runs.js";

const need = (key, address, state, text, aside) =>
  h("a.item", { key, href: address }, state, h(".grow", text), aside);

function interruption({ id, name, stage, startedAt }) {
  const settle = async () => {
    if (await confirmLoss(name, t("home.settleWarning"), t("home.settle")))
      await act("operation.settle", { id });
  };
  return h(
    ".item",
    { key: id },
    status("interrupted"),
    h("span.grow", h("code", name), stage && h("span.muted", ` · ${stage}`)),
    time(startedAt),
    button(t("home.settle"), settle, { class: "small" }),
  );
}

function needs() {
  const { activities, approvals, inboxCount, interrupted } = overview();
  const loops = (loopsSource().data?.loops ?? []).map((loop) => ({
    ...loop.project,
    status: loopState(loop),
  }));
  const asks = {
    blocked: (name) => t("home.loopBlocked", { name }),
    undriven: (name) => t("home.loopUndriven", { name }),
    shipped: (name) => t("home.loopShipped", { name }),
  };
  const rows = [
    ...loops
      .filter((loop) => asks[loop.status])
      .map(({ id, name, ...loop }) =>
        need(id, href("loop", id), status(loop.status), asks[loop.status](name), time(loop.updated_at)),
      ),
    ...activities
      .filter((each) => each.state === "unknown")
      .map(({ id, name }) => need(id, href("activity", id), status("unknown"), t("home.unknown", { name }))),
    ...interrupted.map(interruption),
    inboxCount > 0 &&
      need("inbox", href("knowledge"), status("pending_review"), t("home.inbox", { n: inboxCount })),
  ].filter(Boolean);
  if (rows.length) return steadyRows("needs", rows);
  if (runsUnderWay().some(needsAPerson)) return h("p.muted", t("home.onlyTasks"));
  return h("p.muted", approvals.length ? t("home.onlyApprovals") : t("home.calm"));
}

function failures() {
  const source = failuresSource();
  return (
    source.data?.activities.length > 0 &&
    section(
      t("home.failures"),
      h(".card.flush", activityRows("failures", source.data.activities), moreButton(source)),
      actions(button(t("home.seen"), markFailuresSeen, { class: "small" })),
    )
  );
}

function readyToLand() {
  const repositories = overview().projects.filter((each) => each.hostProjectId && !each.folder);
  const loops = loopsSource().data?.loops ?? [];
  const ofTasks = new Set(runsUnderWay().map((each) => each.workspaceId));
  // A loop's worktrees hold work that may not have passed. It is landed from the loop's own page.
  const isFinishedWork = ([id, work]) => {
    const workspace = isReadyToLand(work) && !ofTasks.has(id) && findWorkspace(id);
    return workspace && !loops.some(({ branch }) => workspace.branch?.startsWith(branch));
  };
  const ready = repositories.flatMap(({ hostProjectId }) =>
    Object.entries(workSource(hostProjectId).data?.work ?? {}).filter(isFinishedWork),
  );
  const entry = ([id, work]) =>
    need(
      id,
      href("worktree", id),
      workspaceTag(id, { withProject: true }),
      h("p.muted.clip", work.note?.text.split("\n")[0]),
      workPills(work),
    );
  return ready.length > 0 && section(t("home.ready"), steadyRows("ready", ready.map(entry)));
}

export function completionLine({ done, total, blocked, percent }) {
  if (!total) return h("span.muted", t("tasks.none"));
  return h(
    ".line",
    meter(done, total, t("tasks.completion")),
    h("span.muted", t("tasks.done", { done, total, percent })),
    blocked > 0 && pill(t("tasks.blocked", { n: blocked }), "warn"),
  );
}

function projectCard(project) {
  const { id, name, folder, hostProjectId } = project;
  const primary = findWorkspace(project.primaryWorkspaceId);
  const running = overview().activities.filter(
    (each) => findWorkspace(each.workspaceId).projectId === hostProjectId,
  );
  const link = (tab, text) => h("a", { href: href("project", id, tab) }, text);
  return h(
    "article.card.stack",
    { key: id },
    h(
      ".line",
      h("h3.grow.clip", h("a.item", { href: href("project", id) }, name)),
      primary && primary.availability !== "available" && status(primary.availability),
      !folder && running.length > 0 && pill(t("home.running", { n: running.length }), "busy"),
    ),
    h("code.muted.clip", primary ? [primary.root, folder].filter(Boolean).join("/") : t("home.noFolder")),
    completionLine(project.completion),
    primary &&
      h(
        ".line.links",
        link("worktrees", t("project.worktrees")),
        !folder && link("sessions", t("home.sessions", { n: project.sessionCount })),
        loopsOf(project).length > 0 && link("loops", t("home.loops", { n: loopsOf(project).length })),
      ),
  );
}

export function homeView() {
  const { projects } = overview();
  const { error, data } = loopsSource();
  return [
    header(t("nav.overview"), actions(notificationOffer())),
    h(
      ".body",
      error && problem(error),
      data?.unreadable?.map((message) => problem({ code: "INTERNAL", message })),
      newTaskForm(),
      section(t("home.needs"), needs()),
      runsSection(),
      agentsSection(),
      readyToLand(),
      failures(),
      projects.length
        ? section(t("nav.projects"), h(".cards", projects.map(projectCard)))
        : empty(
            t("home.noProjects"),
            t("home.noProjectsHelp"),
            h("code.command", "moorage install claude-code"),
          ),
    ),
  ];
}
