// What agents and commands can run on: providers, runners and environments, and whether each answers.

import { complain } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { button, header, loaded, pill } from "../ui.js";

/** What a real request showed, by provider. Nothing is sent unasked. */
const probed = new Map();

async function probe(provider) {
  const result = await call("overview.probe", { provider }).catch(complain);
  if (result) probed.set(provider, result);
}

/** Each environment is asked by itself, so that one which hangs holds only its own row. */
function contacted(name) {
  const { data, error } = query("overview.health", { contact: [name] }, 30_000);
  if (error) return { problem: error.message };
  return data?.resources.find((each) => each.kind === "environment" && each.name === name);
}

function entry({ name, kind, where, models, problem }) {
  const isProvider = !["runner", "environment"].includes(kind);
  const answer = kind === "environment" ? contacted(name) : isProvider && probed.get(name);
  const fault = problem ?? (answer ? answer.problem : undefined);
  const unanswered = kind === "environment" ? pill(t("health.asking"), "busy") : pill(t("health.setUp"));
  const soundness = answer ? pill(t("health.answers"), "good") : unanswered;
  return h(
    ".item",
    { key: `${kind} ${name}` },
    h(
      ".grow",
      h(
        ".line.wraps",
        h("strong", name),
        h("span.muted", label("health", kind, t("health.provider"))),
        fault ? pill(label("state", "unavailable"), "warn") : soundness,
      ),
      h("code.text", where),
      h("p.muted.text", fault ?? models.join(", ")),
    ),
    isProvider && !problem && button(t("health.probe"), () => probe(name), { class: "small" }),
  );
}

export const healthView = () => [
  header(t("health.title")),
  h(
    ".body",
    loaded(query("overview.health", { contact: [] }, 30_000), ({ resources }) =>
      h(".card.flush.rows", resources.map(entry)),
    ),
  ),
];
