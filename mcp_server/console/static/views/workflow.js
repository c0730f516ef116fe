// Workflows: a project's runs, and one run as a graph.

import { act, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { ONCE, list, query } from "../live.js";
import { href } from "../route.js";
import {
  actions,
  button,
  empty,
  facts,
  header,
  loaded,
  moreButton,
  pathList,
  primary,
  row,
  status,
  table,
  time,
} from "../ui.js";
import { overview, workspaceTag } from "../world.js";
import { graph } from "./graph.js";
import { requestButton } from "./runs.js";

const requestOf = ({ sessionId }) => overview().approvals.find((each) => each.sessionId === sessionId);

const executionState = (execution) =>
  execution.state === "running" && requestOf(execution) ? "awaiting-approval" : execution.state;

const nodeState = ({ state, requestId }) => (state === "running" && requestId ? "awaiting-approval" : state);

/** A script that may have run in part runs again only if the person agrees. */
async function resume({ id: executionId, name }) {
  const found = await call("overview.workflow", { executionId }).catch(complain);
  if (!found) return;
  const rerun = found.cutShort ?? [];
  const body = [h("p", t("workflow.cutShort")), pathList(rerun)];
  if (!rerun.length || (await confirm({ title: name, body, action: t("workflow.runAgain") })))
    await act("workflow.resume", { executionId, rerun });
}

export function workflowTable(filter) {
  const source = list("workflow.list", "executions", filter);
  const entry = ({ id, name, state, sessionId, workspaceId, startedAt, error, taskOutcome }) =>
    row(
      id,
      h("a.item", { href: href("workflow", id) }, name),
      status(executionState({ state, sessionId })),
      workspaceTag(workspaceId),
      time(startedAt),
      h("span.muted.text", error ?? taskOutcome),
    );
  const headings = [t("tasks.workflows"), t("common.state"), t("common.workspace"), t("common.started"), ""];
  return loaded(source, ({ executions }) =>
    executions.length
      ? [table(headings, executions.map(entry)), moreButton(source)]
      : !filter.taskId && empty(t("workflow.none")),
  );
}

const nodeFacts = ({ id, state, requestId, attempt, activityId, output, error, choice }) =>
  facts(
    [t("common.name"), h("code", id)],
    [t("common.state"), status(nodeState({ state, requestId }))],
    [t("workflow.attempt"), attempt],
    [
      t("activities.log"),
      activityId && h("a", { href: href("activity", activityId) }, t("workflow.openLog")),
    ],
    [t("workflow.result"), (error ?? output ?? choice) && h("pre", error ?? output ?? choice)],
  );

export function workflowView(executionId, chosen) {
  const needs = query("overview.workflow", { executionId }, ONCE).data?.needs ?? {};
  return loaded(query("workflow.status", { executionId }), ({ execution, nodes }) => {
    const drawn = nodes.map(({ id, state, requestId, type }) => ({
      id,
      state: nodeState({ state, requestId }),
      needs: needs[id] ?? [],
      aside: nodeState({ state, requestId }) === state && label("node", type),
      href: href("workflow", executionId, id),
    }));
    const node = nodes.find((each) => each.id === chosen) ?? nodes.find((each) => each.state === "failed");
    return [
      header(
        execution.name,
        status(executionState(execution)),
        workspaceTag(execution.workspaceId, { withProject: true }),
        actions(
          h("a.button", { href: href("activity", execution.activityId) }, t("activities.log")),
          requestButton(requestOf(execution)),
          ["interrupted", "cancelled"].includes(execution.state) &&
            button(t("workflow.resume"), () => resume(execution), primary),
        ),
      ),
      h(
        ".body",
        execution.error && h(".notice.bad.text", execution.error),
        h(".card.stack", graph(drawn, node?.id), node && nodeFacts(node)),
      ),
    ];
  });
}
