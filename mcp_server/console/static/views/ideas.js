// Ideas, each with its three scores as a radar chart.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, form, sendDraft, submitButton } from "../forms.js";
import { label, t } from "../i18n.js";
import { SELDOM, list } from "../live.js";
import { actions, button, empty, facts, header, loaded, moreButton, pill, primary, status } from "../ui.js";
import { projectLink } from "../world.js";

const SCORES = ["feasibility", "impact", "urgency"];

function point(axis, score) {
  const angle = (axis * 2 * Math.PI) / SCORES.length;
  return [100 + Math.sin(angle) * score * 6, 80 - Math.cos(angle) * score * 6];
}

function chart(assessment) {
  const outline = (scoreOf) => SCORES.map((name, axis) => point(axis, scoreOf(name)).join()).join(" ");
  const texts = SCORES.map((name) => `${label("score", name)} ${assessment[name]}`);
  const caption = (text, axis) => h("text", { x: point(axis, 10)[0], y: axis ? 126 : 12 }, text);
  return h(
    "svg.radar",
    { viewBox: "0 0 200 132", role: "img", "aria-label": texts.join(", ") },
    [5, 10].map((ring) => h("polygon", { points: outline(() => ring) })),
    h("polygon.scores", { points: outline((name) => assessment[name]) }),
    texts.map(caption),
  );
}

function card({ id: ideaId, title, description, status: state, assessment, promotedTo }) {
  const points = (texts) => texts.map((text) => h("p", text));
  return h(
    "article.card.stack",
    { key: ideaId, "aria-label": title },
    h(".line", h("h3.grow", title), projectLink(promotedTo), status(state)),
    description && h("p.text.capped", description),
    assessment && [
      chart(assessment),
      h(
        ".line.wraps",
        pill(`${label("recommendation", assessment.recommendation)} · ${assessment.overall}`, "busy"),
        assessment.evaluatedBy === "heuristic" && pill(t("ideas.heuristic"), "warn"),
        assessment.confidence !== undefined &&
          h("span.muted", t("ideas.confidence", { n: Math.round(assessment.confidence * 100) })),
      ),
      facts(
        [t("ideas.for"), points(assessment.argumentsFor)],
        [t("ideas.against"), points(assessment.argumentsAgainst)],
      ),
    ],
    ["new", "evaluated"].includes(state) &&
      actions(
        button(t("ideas.dismiss"), () => act("idea.update", { ideaId, dismissed: true })),
        button(t("ideas.evaluate"), () => act("idea.evaluate", { ideaId })),
        button(t("ideas.promote"), () => act("idea.promote", { ideaId }), primary),
      ),
  );
}

export function ideasView() {
  const source = list("idea.list", "ideas", {}, { every: SELDOM });
  const add = () => sendDraft("new idea", (title) => act("idea.create", { title }));
  const box = field("input", "new idea", {
    placeholder: t("ideas.new"),
    "aria-label": t("ideas.new"),
    maxlength: 200,
  });
  return [
    header(t("nav.ideas"), actions(form(".line", add, box, submitButton(t("tasks.add"))))),
    h(
      ".body",
      loaded(source, ({ ideas }) =>
        ideas.length ? [h(".cards", ideas.map(card)), moreButton(source)] : empty(t("ideas.none")),
      ),
    ),
  ];
}
