// Workflows: a project's runs, and one run as a graph.

import { act } from "../acting.js";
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
  primary,
  row,
  status,
  table,
  time,
} from "../ui.js";
import { workspaceTag } from "../world.js";
import { graph } from "./graph.js";

export function workflowTable(filter) {
  const source = list("workflow.list", "executions", filter);
  const entry = ({ id, name, state, workspaceId, startedAt, error, taskOutcome }) =>
    row(
      id,
      h("a.item", { href: href("workflow", id) }, name),
      status(state),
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

const nodeFacts = ({ id, state, attempt, activityId, output, error, choice }) =>
  facts(
    [t("common.name"), h("code", id)],
    [t("common.state"), status(state)],
    [t("workflow.attempt"), attempt],
    [t("activities.log"), activityId && h("a", { href: href("activity", activityId) }, activityId)],
    [t("workflow.result"), (error ?? output ?? choice) && h("pre", error ?? output ?? choice)],
  );

export function workflowView(executionId, chosen) {
  const needs = query("overview.workflow", { executionId }, ONCE).data?.needs ?? {};
  return loaded(query("workflow.status", { executionId }), ({ execution, nodes }) => {
    const drawn = nodes.map(({ id, state, type }) => ({
      id,
      state,
      needs: needs[id] ?? [],
      aside: label("node", type),
      href: href("workflow", executionId, id),
    }));
    const node = nodes.find((each) => each.id === chosen) ?? nodes.find((each) => each.state === "failed");
    return [
      header(
        execution.name,
        status(execution.state),
        workspaceTag(execution.workspaceId, { withProject: true }),
        actions(
          h("a.button", { href: href("activity", execution.activityId) }, t("activities.log")),
          execution.state === "interrupted" &&
            button(t("workflow.resume"), () => act("workflow.resume", { executionId }), primary),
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
