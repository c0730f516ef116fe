// One knowledge entry: its text, where it came from, who has used it, and its life so far.

import { act, announce, confirmLoss } from "../acting.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { query } from "../live.js";
import { go, href } from "../route.js";
import {
  actions,
  button,
  danger,
  facts,
  loaded,
  pill,
  primary,
  section,
  status,
  timeline,
  toneOf,
} from "../ui.js";
import { projectLink, sessionLink } from "../world.js";
import { editor } from "./editor.js";

export const KINDS = [
  "pitfall",
  "diagnosis",
  "convention",
  "review_rule",
  "architecture_pattern",
  "deployment_note",
  "prompt_template",
];
const USES = ["reused", "injected"];

async function change(operation, args, news) {
  const result = await act(operation, args);
  if (result)
    announce(news, result.masked && t("knowledge.masked", { fields: result.masked.join(", ") }), result.note);
  return result;
}

function entryEditor(entry) {
  const options = (group, values) => values.map((value) => [value, label(group, value)]);
  const fields = [
    { name: "title", title: t("common.title"), required: true },
    { name: "content", title: t("knowledge.content"), required: true, rows: 9 },
    { name: "kind", title: t("common.kind"), options: options("knowledgeKind", KINDS) },
    {
      name: "confidence",
      title: t("knowledge.confidence"),
      options: options("confidence", ["high", "medium", "low"]),
    },
    {
      name: "tags",
      title: t("knowledge.tags"),
      format: (tags) => tags.join(", "),
      parse: (text) => text.split(/[,，]/),
    },
    { name: "sourceRef", title: t("knowledge.evidence"), rows: 2 },
    { name: "reasoning", title: t("knowledge.reasoning"), rows: 2 },
  ];
  return editor(entry, fields, (changes, was) =>
    change("knowledge.update", { id: entry.id, ...changes, was }, t("knowledge.saved")),
  );
}

function decisions(entry, opener, openNext) {
  const { id, title, content } = entry;
  const move = (to, news) => async () =>
    (await change("knowledge.updateStatus", { id, status: to, was: { title, content } }, news)) && openNext();
  const revise = async () => {
    const result = await change("knowledge.revise", { id }, t("knowledge.revised"));
    if (result) go("knowledge", "inbox", result.entry.id);
  };
  const erase = async () => {
    if (!(await confirmLoss(title, t("knowledge.deleteWarning"), t("common.delete")))) return;
    if (await change("knowledge.delete", { id }, t("knowledge.deleted"))) openNext();
  };
  const isDraft = ["candidate", "pending_review"].includes(entry.status);
  return actions(
    button(t("common.delete"), erase, danger),
    isDraft ? opener : button(t("knowledge.revise"), revise),
    entry.status !== "archived" &&
      button(
        isDraft ? t("knowledge.reject") : t("common.archive"),
        move("archived", t("knowledge.wasArchived")),
      ),
    isDraft && button(t("knowledge.publish"), move("published", t("knowledge.wasPublished")), primary),
  );
}

const eventItem = ({ type, at, actor, sessionId, activityId, detail }) => ({
  key: `${at} ${type} ${sessionId} ${activityId}`,
  at,
  tone: toneOf(type),
  what: [
    label("knowledgeEvent", type),
    h("span.muted", ` · ${label("kind", actor)} `),
    activityId ? h("a", { href: href("activity", activityId) }, activityId) : sessionLink(sessionId),
  ],
  detail,
});

function details({ entry, events }, openNext) {
  const edit = entryEditor(entry);
  const other = (id) =>
    id &&
    h("a", { href: href("knowledge", "inbox", id) }, query("knowledge.get", { id }).data?.entry.title ?? id);
  const newestFirst = events.toSorted((a, b) => b.at.localeCompare(a.at));
  const uses = newestFirst.filter((each) => USES.includes(each.type));
  return [
    edit.form || [
      h(
        ".line.wraps",
        status(entry.status),
        pill(label("knowledgeKind", entry.kind)),
        pill(label("confidence", entry.confidence)),
        decisions(entry, edit.opener, openNext),
      ),
      h("h2.headline", entry.title),
      entry.duplicateOf && h(".notice.warn", t("knowledge.resembles"), " ", other(entry.duplicateOf)),
      h("p.text.prose", entry.content),
      entry.tags.length > 0 &&
        h(
          ".line.wraps",
          entry.tags.map((tag) => pill(`#${tag}`)),
        ),
    ],
    section(
      t("knowledge.provenance"),
      facts(
        [t("common.project"), projectLink(entry.sourceProject) ?? entry.sourceProjectName],
        [t("common.session"), sessionLink(entry.sourceSessionId)],
        [t("knowledge.evidence"), entry.sourceRef && h("code.text", entry.sourceRef)],
        [t("knowledge.reasoning"), entry.reasoning && h("span.text", entry.reasoning)],
        [t("knowledge.replaces"), other(entry.replaces)],
        ["ID", h("code", entry.id)],
      ),
    ),
    uses.length > 0 && section(t("knowledge.uses", { n: entry.reuseCount }), timeline(uses.map(eventItem))),
    section(
      t("common.timeline"),
      timeline(newestFirst.filter((each) => !USES.includes(each.type)).map(eventItem)),
    ),
  ];
}

export const entryPane = (id, openNext) =>
  loaded(query("knowledge.detail", { id }), (data) => details(data, openNext));
