// Do: handing a task to an agent. A dialog says what the run will do before anything starts.

import { act, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, forget, form, labelled, sendDraft, submitButton, typed } from "../forms.js";
import { t } from "../i18n.js";
import { ONCE, query, redraw, region, reload, watch } from "../live.js";
import { actions, button, facts, loaded } from "../ui.js";
import { findProject, findWorkspace, overview } from "../world.js";

const CHOICE = "run choice ";
const option = (value, text) => h("option", { value }, text);

export const runnerOptions = () => [
  option("", t("agent.usualRunner")),
  (query("overview.runners", {}, ONCE).data?.runners ?? []).map((name) => option(name, name)),
];

/** The folder in which a project's tasks are run. Nothing if it has no repository that can be reached. */
function rootOf(project) {
  const primary = findWorkspace(project?.primaryWorkspaceId);
  return primary?.source === "git-primary" && primary.availability === "available" && primary.root;
}

/** Like `sendDraft`, but a blank draft is answered with `advice`. */
export const sendUnlessBlank = (name, advice, send) =>
  typed(name)?.trim() ? sendDraft(name, send) : complain({ code: "INVALID_ARGUMENT", message: advice });

function whatAPassDoes({ pr, landsUnasked, target }) {
  if (pr) return t("doing.opensPullRequest", { target });
  return landsUnasked ? t("doing.landsUnasked", { target }) : t("doing.waitsForYou", { target });
}

function planFacts(plan, isBacklog) {
  const count = (name, initial, min, max) =>
    field("input", CHOICE + name, { type: "number", required: true, initial, min, max });
  const titles = plan.tasks.map(({ id, title }) => h("li", { key: id }, title));
  return [
    facts(
      [t("doing.tasks"), isBacklog && h("ol.capped", titles)],
      [t("doing.agent"), [plan.runner, plan.model].filter(Boolean).join(" · ")],
      [t("doing.check"), h("code.text", plan.check)],
    ),
    h("p", t("doing.rights")),
    h("p", h("strong", whatAPassDoes(plan))),
    h(
      ".line.wraps",
      labelled(
        isBacklog ? t("doing.budgetOfEach") : t("doing.budget"),
        count("tokenBudget", plan.tokenBudget, 1, Number.MAX_SAFE_INTEGER),
      ),
      labelled(t("doing.retries"), count("retries", plan.retries, 0, 20)),
      isBacklog && labelled(t("doing.parallel"), count("parallel", plan.parallel, 1, 32)),
    ),
  ];
}

/** The backlog may grow, and a stopped task has options of its own, so the call names what the person read. */
const onlyAsShown = ({ tasks, model, pr }) => ({
  ready: false,
  taskIds: tasks.map(({ id }) => id),
  model,
  pr,
});

/** Resolves to the result of `task.run`, or to nothing. `which` is `{text}`, `{taskIds}` or `{ready}`. */
async function askAndRun(title, which, root) {
  let agreed = null;
  let hasChanged = false;
  const draw = () => {
    const ending = typed(`${CHOICE}ending`);
    const args = {
      ...which,
      runner: typed(`${CHOICE}runner`) || undefined,
      model: typed(`${CHOICE}model`)?.trim() || undefined,
    };
    if (ending) args.pr = ending === "pr";
    const load = () => call("overview.runPlan", args, root);
    const source = watch(`plan ${root} ${JSON.stringify(args)}`, load, ONCE);
    const plan = source.data;
    // The project's settings may have changed while the dialog was open.
    const start = async (event) => {
      const dialog = event.target.closest("dialog");
      if (!plan) return;
      await reload(source);
      hasChanged = JSON.stringify(source.data) !== JSON.stringify(plan);
      if (hasChanged || source.error || !dialog.open) return;
      const chosen = (name) => Number(typed(CHOICE + name) ?? plan[name]);
      agreed = {
        ...args,
        runner: plan.runner,
        tokenBudget: chosen("tokenBudget"),
        retries: chosen("retries"),
      };
      if (which.ready) agreed = { ...agreed, ...onlyAsShown(plan), parallel: chosen("parallel") };
      dialog.close();
    };
    const choice = (name, text, options) =>
      labelled(text, field("select", CHOICE + name, { oninput: redraw }, options));
    return form(
      ".stack",
      start,
      h(
        ".line.wraps",
        choice("runner", t("health.runner"), runnerOptions()),
        labelled(
          t("doing.model"),
          field("input", `${CHOICE}model`, { placeholder: t("doing.asUsual"), oninput: redraw }),
        ),
        choice("ending", t("doing.ending"), [
          option("", t("doing.asUsual")),
          option("land", t("doing.byLanding")),
          option("pr", t("doing.byPullRequest")),
        ]),
      ),
      hasChanged && h(".notice.warn", { role: "alert" }, t("doing.changed")),
      loaded(source, (shown) => planFacts(shown, Boolean(which.ready))),
      plan && !source.error && actions(submitButton(t("doing.start"))),
    );
  };
  await confirm({ title, body: region("plan", draw) });
  forget(CHOICE);
  return agreed && act("task.run", agreed, root);
}

/** Starts a task's run, or goes on with it. */
export function runButton({ id, title, projectId }, text, props = {}) {
  const root = rootOf(findProject(projectId));
  const name = t("doing.actOn", { action: text, title });
  const run = () => askAndRun(title, { taskIds: [id] }, root);
  return root && !overview().guard && button(text, run, { "aria-label": name, ...props });
}

/** For a task that is open, and that neither a run nor a connected session has. */
export function doButton(task, props) {
  const isOpen = !task.deleted && !task.archived && !["done", "cancelled"].includes(task.status);
  const hasRun = task.run && !["done", "released"].includes(task.run.stage);
  const sessions = overview().projects.flatMap((project) => project.sessions);
  const isClaimed = sessions.some((each) => each.id === task.sessionId && each.attached);
  return isOpen && !hasRun && !isClaimed && runButton(task, t("doing.do"), props);
}

/** Starts all that is to do in a project. A folder's own backlog cannot be named by its repository's root. */
export function backlogButton(project) {
  const root = !project.folder && rootOf(project);
  const run = () => askAndRun(t("doing.backlog"), { ready: true }, root);
  return root && !overview().guard && button(t("doing.backlog"), run);
}

export function newTaskForm() {
  const projects = overview().projects.filter((each) => !each.folder && rootOf(each));
  if (!projects.length || overview().guard) return null;
  const [name, projectName] = ["task to do", "project to do it in"];
  const project = () => projects.find((each) => each.id === typed(projectName)) ?? projects[0];
  const run = (text) => askAndRun(text.trim().split("\n")[0].slice(0, 200), { text }, rootOf(project()));
  return form(
    ".line.new-task",
    () => sendUnlessBlank(name, t("tasks.blank"), run),
    field("textarea", name, { rows: 2, placeholder: t("doing.new"), "aria-label": t("doing.new") }),
    projects.length > 1 &&
      field(
        "select",
        projectName,
        { initial: project().id, "aria-label": t("common.project") },
        projects.map((each) => option(each.id, each.name)),
      ),
    submitButton(t("doing.do")),
  );
}
