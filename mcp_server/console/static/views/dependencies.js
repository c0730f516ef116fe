// What a task waits for and what waits for it: the graph, and the form that changes it.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, forget, form, submitButton, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { SELDOM, query } from "../live.js";
import { href } from "../route.js";
import { button, section } from "../ui.js";
import { graph } from "./graph.js";

const nodeOf = ({ id, title, status, dependsOn, deleted, archived }) => ({
  id,
  name: title,
  state: deleted ? "deleted" : status,
  aside: archived && !deleted && label("state", "archived"),
  needs: dependsOn ?? [],
  href: href("task", id),
});

export function dependencies(taskId) {
  const { data } = query("overview.dependencies", { taskId }, SELDOM);
  if (!data) return null;
  const { tasks, candidates = [] } = data;
  const { dependsOn = [], deleted } = tasks[0];
  const name = `dependency of ${taskId}`;
  const save = (ids) => act("task.update", { taskId, dependsOn: ids, was: { dependsOn } });
  const add = async () => (await save([...dependsOn, typed(name)])) && forget(name);
  const remover = ({ id, title }) =>
    button(t("tasks.dropDependency", { title }), () => save(dependsOn.filter((each) => each !== id)), {
      key: id,
      class: "small",
    });
  const chooser = field(
    "select",
    name,
    { required: true, "aria-label": t("tasks.waitFor") },
    h("option", { value: "" }, t("tasks.waitFor")),
    candidates.map(({ id, title }) => h("option", { value: id }, title)),
  );
  const canAdd = !deleted && candidates.length > 0;
  return (
    (tasks.length > 1 || canAdd) &&
    section(
      t("tasks.dependencies"),
      tasks.length > 1 && h(".card", graph(tasks.map(nodeOf), taskId)),
      !deleted && h(".line.wraps", tasks.filter(({ id }) => dependsOn.includes(id)).map(remover)),
      canAdd && form(".line.narrow", add, chooser, submitButton(t("tasks.add"), "small")),
    )
  );
}
