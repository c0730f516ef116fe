// What agents and commands can run on: providers, runners and environments, and whether each answers.

import { complain } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { button, header, loaded, pill, row, table } from "../ui.js";

/** What a real request showed, by provider. Nothing is sent unasked. */
const probed = new Map();

async function probe(provider) {
  const result = await call("overview.probe", { provider }).catch(complain);
  if (result) probed.set(provider, result);
}

function entry({ name, kind, where, models, problem }) {
  const isProvider = !["runner", "environment"].includes(kind);
  const answer = isProvider && probed.get(name);
  const fault = problem ?? (answer ? answer.problem : undefined);
  const soundness =
    kind === "environment" || answer ? pill(t("health.answers"), "good") : pill(t("health.setUp"));
  return row(
    `${kind} ${name}`,
    h("strong", name),
    label("health", kind, t("health.provider")),
    h(".text", h("code", where), h("p.muted", models.join(", "))),
    fault ? h("span.text.status.warn", fault) : soundness,
    isProvider && !problem && button(t("health.probe"), () => probe(name), { class: "small" }),
  );
}

export const healthView = () => [
  header(t("nav.health")),
  h(
    ".body",
    loaded(query("overview.health", {}, 30_000), ({ resources }) =>
      table([t("common.name"), t("common.kind"), "", t("common.state"), ""], resources.map(entry)),
    ),
  ),
];
