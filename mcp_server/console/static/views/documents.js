// A loop's documents and their history. The PRD and the SDD are agents' HTML, so they open in a sandbox.

import { pages, post } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { ONCE, SELDOM, list, watch } from "../live.js";
import { go, href } from "../route.js";
import { empty, loaded, timeline } from "../ui.js";
import { preferences } from "../preferences.js";

const CHANGES = "changelog.ndjson";
const HAVE_THEIR_OWN_TABS = ["timeline.ndjson", "bugs.ndjson"];
const LONGEST_SHOWN = 1_000_000;
const REVISED = {
  prd_rev: "prd",
  sdd_rev: "sdd",
  units_rev: "units.json",
  integration_spec_rev: "integration/spec.json",
};

const siteOf = (path) => /^(prd|sdd)\//.exec(path)?.[1];

/** A site is one entry, which opens at its index, or else at its first page. */
function shelf(listed) {
  const entries = new Map();
  for (const { path, rev } of listed.toSorted((a, b) => Number(!siteOf(a.path)) - Number(!siteOf(b.path)))) {
    const name = siteOf(path) ?? path;
    if (!entries.has(name) || path === `${name}/index.html`) entries.set(name, { name, path, rev });
  }
  return [...entries.values()].filter(({ name }) => !HAVE_THEIR_OWN_TABS.includes(name));
}

const read = (loopId, path, rev) =>
  watch(
    `document ${loopId} ${path} ${rev}`,
    () => pages("devloop.readDoc", "text", { loopId, path, rev }, LONGEST_SHOWN),
    SELDOM,
  );

function changeLog(loopId) {
  const change = ({ ts, kind, rev, by, summary, diff }) => ({
    key: `${kind} ${rev}`,
    at: ts,
    what: [
      h(
        "a",
        { href: href("loop", loopId, "documents", REVISED[kind], rev) },
        `${label("document", REVISED[kind])} · ${t("documents.revision", { rev })}`,
      ),
      h("span.text", ` ${summary}`),
      h("span.muted", ` · ${label("role", by)}`),
    ],
    detail: Object.entries(diff)
      .filter(([, names]) => names.length)
      .map(([what, names]) => `${label("diff", what)}: ${names.join(", ")}`)
      .join("\n"),
  });
  return loaded(read(loopId, CHANGES), ({ text }) =>
    h(
      ".scrolls",
      timeline(
        text
          .split("\n")
          .filter(Boolean)
          .map((line) => change(JSON.parse(line)))
          .reverse(),
      ),
    ),
  );
}

function viewer(loopId, entry, chosenRev) {
  const { name, path } = entry;
  // The revision goes into the address, so a new one never reloads a page that is being read.
  if (entry.rev && !chosenRev) location.replace(href("loop", loopId, "documents", name, entry.rev));
  const rev = chosenRev ? Number(chosenRev) : entry.rev;
  const sites = siteOf(path) && watch(`sites ${loopId}`, () => post(`/sites/${loopId}`), ONCE);
  const address =
    sites?.data && `${sites.data.root}/${rev ?? 0}/${path.split("/").map(encodeURIComponent).join("/")}`;
  const revisions = Array.from({ length: entry.rev ?? 0 }, (_, index) => entry.rev - index);
  const choose = (event) => go("loop", loopId, "documents", name, event.target.value);
  const plain = ({ text, nextCursor }) =>
    h("pre", { key: `${path} ${rev}`, tabindex: 0 }, text, nextCursor && h("span.gap", t("documents.cut")));
  return [
    h(
      ".line",
      h("h2.grow.clip", label("document", name)),
      rev < entry.rev &&
        h("a", { href: href("loop", loopId, "documents", name, entry.rev) }, t("documents.newer")),
      entry.rev &&
        h(
          "select",
          { value: rev, onchange: choose, "aria-label": t("documents.history") },
          revisions.map((each) =>
            h("option", { key: each, value: each }, t("documents.revision", { rev: each })),
          ),
        ),
      address &&
        h(
          "a.button",
          { href: address, target: "_blank", rel: "noopener noreferrer" },
          t("documents.openTab"),
        ),
    ),
    sites
      ? loaded(sites, () =>
          h("iframe", {
            key: `${address} ${preferences.theme}`,
            name: preferences.theme, // The one thing that a sandboxed page can read of its frame.
            sandbox: "allow-scripts",
            referrerpolicy: "no-referrer",
            title: label("document", name),
            src: address,
          }),
        )
      : name === CHANGES
        ? changeLog(loopId)
        : loaded(read(loopId, path, rev), plain),
  ];
}

/** The main documents first, then a folder for each unit and one for the integration runs. */
function menu(loopId, entries, chosen) {
  const folderOf = ({ name }) => /^(units\/[^/]+|integration\/runs|undone)\//.exec(name)?.[0] ?? "";
  const item =
    (folder) =>
    ({ name, rev }) =>
      h(
        "a.item",
        {
          key: name,
          href: href("loop", loopId, "documents", name, rev),
          "aria-current": name === chosen && "true",
        },
        h("span.grow.text", label("document", name, name.slice(folder.length).replace(/^runs\//, ""))),
        rev && h("span.muted", `r${rev}`),
      );
  const group = ([folder, files]) =>
    folder
      ? h(
          "details",
          { key: folder, open: chosen.startsWith(folder) },
          h("summary", h("span.clip", folder.replace(/^units\/|\/$/g, ""))),
          files.map(item(folder)),
        )
      : files.map(item(""));
  return h(
    "nav",
    { "aria-label": label("loopTab", "documents") },
    [...Map.groupBy(entries, folderOf)].map(group),
  );
}

export function documents({ project }, chosen, rev) {
  const source = list(
    "devloop.documents",
    "documents",
    { loopId: project.id, limit: 1000 },
    { most: Infinity, every: SELDOM },
  );
  return loaded(source, (data) => {
    const entries = shelf(data.documents);
    const open = chosen
      ? (entries.find((each) => each.name === chosen) ?? { name: chosen, path: chosen })
      : entries[0];
    if (!open) return empty(t("documents.none"));
    const viewing = h(".viewer", viewer(project.id, open, rev));
    return h(
      ".documents",
      { class: siteOf(open.path) && "with-site" },
      menu(project.id, entries, open.name),
      viewing,
    );
  });
}
