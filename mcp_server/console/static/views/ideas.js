// Ideas, each with its three scores as a radar chart.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { field, forget, form, submitButton, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { SELDOM, list } from "../live.js";
import { go, href } from "../route.js";
import {
  actions,
  button,
  empty,
  facts,
  header,
  loaded,
  moreButton,
  pill,
  primary,
  status,
  tabs,
} from "../ui.js";
import { projectLink } from "../world.js";
import { sendUnlessBlank } from "./doing.js";
import { editor } from "./editor.js";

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

function ideaEditor(idea) {
  const fields = [
    { name: "title", title: t("common.title"), required: true },
    { name: "description", title: t("tasks.description"), rows: 4 },
  ];
  return editor(idea, fields, (changes, was) => act("idea.update", { ideaId: idea.id, ...changes, was }));
}

function card(idea) {
  const { id: ideaId, title, description, status: state, assessment, promotedTo } = idea;
  const edit = ideaEditor(idea);
  if (edit.form) return h("article", { key: ideaId, "aria-label": title }, edit.form);
  const points = (texts) => texts.map((text) => h("p", text));
  return h(
    "article.card.stack",
    { key: ideaId, "aria-label": title },
    h(".line", h("h3.grow", title), projectLink(promotedTo), status(state)),
    description && h("p.text.capped", description),
    assessment && [
      assessment.note && h(".notice.warn.text", t("ideas.noModel", { reason: assessment.note })),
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
    state === "dismissed" &&
      actions(button(t("ideas.bringBack"), () => act("idea.update", { ideaId, dismissed: false }))),
    ["new", "evaluated"].includes(state) &&
      actions(
        edit.opener,
        button(t("ideas.dismiss"), () => act("idea.update", { ideaId, dismissed: true })),
        button(t("ideas.evaluate"), () => act("idea.evaluate", { ideaId })),
        button(t("ideas.promote"), () => act("idea.promote", { ideaId }), primary),
      ),
  );
}

export function ideasView(shelf) {
  const isDismissed = shelf === "dismissed";
  const source = list("idea.list", "ideas", isDismissed ? { status: "dismissed" } : {}, { every: SELDOM });
  const create = async (title) => {
    const description = typed("description of a new idea")?.trim() || undefined;
    const result = await act("idea.create", { title, description });
    if (result) forget("description of a new idea");
    if (result && isDismissed) go("ideas");
    return result;
  };
  const add = () => sendUnlessBlank("new idea", t("ideas.blank"), create);
  const descriptionBox = field("textarea", "description of a new idea", {
    rows: 2,
    placeholder: t("ideas.description"),
    "aria-label": t("ideas.description"),
  });
  const box = field("input", "new idea", {
    placeholder: t("ideas.new"),
    "aria-label": t("ideas.new"),
    maxlength: 200,
  });
  return [
    header(t("nav.ideas")),
    tabs([
      [href("ideas"), label("shelf", "current"), !isDismissed],
      [href("ideas", "dismissed"), label("state", "dismissed"), isDismissed],
    ]),
    h(
      ".body",
      form(".stack.narrow", add, box, descriptionBox, actions(submitButton(t("tasks.add")))),
      loaded(source, ({ ideas }) =>
        ideas.length
          ? [h(".cards", ideas.map(card)), moreButton(source)]
          : empty(isDismissed ? t("ideas.noneDismissed") : t("ideas.none")),
      ),
    ),
  ];
}
