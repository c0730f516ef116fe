// The knowledge shelves: a list on the left, and the chosen entry beside it.

import { h } from "../dom.js";
import { field, form, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { SELDOM, list, redraw } from "../live.js";
import { go, href } from "../route.js";
import { empty, header, loaded, moreButton, pill, steadyRows, tabs } from "../ui.js";
import { overview } from "../world.js";
import { KINDS, entryPane } from "./entry.js";

const SHELVES = {
  inbox: ["knowledge.inbox"],
  published: ["knowledge.list", { status: "published" }],
  stale: ["knowledge.stale"],
  archived: ["knowledge.list", { status: "archived" }],
};
const searchField = (shelf) => `knowledge search ${shelf}`;
const kindField = (shelf) => `knowledge kind ${shelf}`;
/** The text that was last searched for, by shelf. */
const soughtOn = new Map();

function searchBox(shelf) {
  const search = searchField(shelf);
  const apply = () => {
    soughtOn.set(shelf, typed(search)?.trim() ?? "");
    // The open entry may not match, so the first that does takes its place.
    history.replaceState(null, "", href("knowledge", shelf));
    redraw();
  };
  const props = { type: "search", placeholder: t("knowledge.search"), "aria-label": t("knowledge.search") };
  return form(
    ".search",
    apply,
    field("input", search, { ...props, oninput: () => typed(search) || apply() }),
    field(
      "select",
      kindField(shelf),
      { oninput: apply, "aria-label": t("common.kind") },
      h("option", { value: "" }, t("common.all")),
      KINDS.map((value) => h("option", { value }, label("knowledgeKind", value))),
    ),
  );
}

const entryItem = (entry, shelf, chosen) =>
  h(
    "a.item",
    {
      key: entry.id,
      href: href("knowledge", shelf, entry.id),
      "aria-current": entry.id === chosen && "true",
    },
    h("strong", entry.title),
    h("span.muted.excerpt", entry.why ?? entry.content),
    h(
      "span.line",
      pill(label("knowledgeKind", entry.kind)),
      shelf === "inbox"
        ? h("span.muted", label("confidence", entry.confidence))
        : h("span.muted", t("knowledge.uses", { n: entry.reuseCount })),
      h("span.muted.clip.grow.end", entry.sourceProjectName),
    ),
  );

export function knowledgeView(shelf = "inbox", chosen) {
  if (!Object.hasOwn(SHELVES, shelf)) return null;
  const sought = soughtOn.get(shelf) ?? "";
  const kind = typed(kindField(shelf)) || undefined;
  const isSearch = sought || kind;
  const [operation, args] = SHELVES[shelf];
  const source = isSearch
    ? list("overview.knowledge", "entries", { shelf, query: sought, kind }, { every: SELDOM })
    : list(operation, "entries", args);
  const entries = source.data?.entries ?? [];
  // The address names the entry, so that a newcomer at the top of the list never replaces the one being read.
  if (!chosen && entries.length) location.replace(href("knowledge", shelf, entries[0].id));
  const position = entries.findIndex((each) => each.id === chosen);
  const openNext = () => go("knowledge", shelf, (entries[position + 1] ?? entries[position - 1])?.id);
  const tab = (each) => [
    href("knowledge", each),
    label("knowledge", each),
    each === shelf,
    each === "inbox" && overview().inboxCount,
  ];
  // Another search renames the list, which frees it.
  const rows = () =>
    steadyRows(
      `knowledge ${shelf} ${kind} ${sought}`,
      entries.map((each) => entryItem(each, shelf, chosen)),
      ".entries",
    );
  const nothing = () =>
    isSearch
      ? empty(t("knowledge.noMatch"))
      : empty(label("knowledgeEmpty", shelf), label("knowledgeHelp", shelf));
  return [
    header(t("nav.knowledge")),
    tabs(Object.keys(SHELVES).map(tab)),
    h(
      ".split",
      h(
        ".shelf",
        { key: shelf },
        shelf !== "stale" && searchBox(shelf),
        loaded(source, () => [rows() || nothing(), moreButton(source)]),
      ),
      chosen && h("article.body", { key: chosen }, entryPane(chosen, openNext)),
    ),
  ];
}
