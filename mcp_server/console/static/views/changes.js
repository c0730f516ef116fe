// A diff: its list of files, and one file at a time, highlighted, unified or side by side.

import { h } from "../dom.js";
import { label, language, t } from "../i18n.js";
import { ONCE, SELDOM, list, query, redraw, region } from "../live.js";
import { prefer, preferences } from "../preferences.js";
import { actions, button, empty, loaded, moreButton, pathList, pill, time } from "../ui.js";
import { commentBox, commentList, placeOf, remark, rowOf } from "./comments.js";

const FILES_SHOWN = 200;
const chosenFiles = new Map();
let filesShown = FILES_SHOWN;
/** The line that a comment is being written on, as `{workspaceId, path, line, about}`. */
let commenting = null;
/** By their first row. Preact skips a description that it has seen, so a long diff costs little to redraw. */
const drawnChunks = new WeakMap();

const SIGNS = { added: "+", removed: "-", same: " " };

const code = (row) =>
  h(
    `code.${row?.kind ?? "absent"}`,
    { "data-sign": SIGNS[row?.kind] },
    row?.tokens.map(([style, text]) => (style ? h(`span.t-${style}`, text) : text)),
  );

/** Removed lines stand beside the added ones that follow them. */
function paired(rows) {
  const pairs = [];
  let open = 0;
  for (const row of rows) {
    if (row.kind === "added" && open < pairs.length) pairs[open++][1] = row;
    else {
      pairs.push([row.kind === "added" ? null : row, row.kind === "removed" ? null : row]);
      if (row.kind !== "removed") open = pairs.length;
    }
  }
  return pairs;
}

function lines(rows, path, comments, workspaceId) {
  const begin = (row) => {
    commenting = { workspaceId, path, ...placeOf(row) };
    redraw();
  };
  const isWritingHere = commenting?.workspaceId === workspaceId && commenting.path === path;
  const writingOn = isWritingHere ? rowOf(rows, commenting) : undefined;
  const remarked = Map.groupBy(
    comments.filter((each) => each.path === path),
    (each) => rowOf(rows, each),
  );
  const number = (line, row, name) =>
    workspaceId && line && row
      ? h("button.number", { onclick: () => begin(row), "aria-label": name }, line)
      : h("span.number", line);
  const beneath = (row) => [
    remarked.get(row)?.map(remark),
    row === writingOn && commentBox(commenting, row, () => (commenting = null)),
  ];
  const line = ([before, after]) => {
    const row = after ?? before;
    if (row.kind === "hunk") return h(".hunk", row.tokens[0][1]);
    const removed = before?.kind === "removed" && before;
    return [
      h(
        ".row",
        number(before?.old, removed, t("changes.commentOnRemoved", { line: before?.old ?? 0 })),
        preferences.isSideBySide && code(before),
        number(after?.new, after, t("changes.commentOn", { line: after?.new ?? 0 })),
        code(preferences.isSideBySide ? after : row),
      ),
      [...new Set([before, after])].filter(Boolean).map(beneath),
    ];
  };
  const pairs = preferences.isSideBySide ? paired(rows) : rows.map((row) => [row, row]);
  const draw = (chunk) => {
    const own = chunk.flat().filter(Boolean);
    const describe = () => h(".chunk", chunk.map(line));
    if (own.some((row) => remarked.has(row) || row === writingOn)) return describe();
    const look = [language, preferences.isSideBySide, own.length].join();
    if (drawnChunks.get(own[0])?.look !== look) drawnChunks.set(own[0], { look, described: describe() });
    return drawnChunks.get(own[0]).described;
  };
  // The browser lays out only the chunks that are on the screen.
  const chunks = Map.groupBy(pairs, (_, index) => Math.floor(index / 100));
  return h(".lines", { class: preferences.isSideBySide && "side-by-side" }, [...chunks.values()].map(draw));
}

function fileText(subject, { version, comments }, file, workspaceId) {
  if (file.binary) return h("p.muted.remark", t("changes.binary"));
  const source = list(
    "review.lines",
    "rows",
    { ...subject, path: file.path, version },
    { most: 2000, every: ONCE },
  );
  return loaded(source, ({ rows }) =>
    rows.length
      ? [lines(rows, file.path, comments, workspaceId), moreButton(source)]
      : h("p.muted.remark", t("changes.noLines")),
  );
}

const counts = ({ added, removed }) => h("span.counts", h("ins", `+${added}`), " ", h("del", `−${removed}`));

/**
 * `subject` says what is compared, as `review.changes` takes it. With `takesComments`, a line's number begins a
 * comment. `fileAction` gives a control for the file that is open, `unshownAction` one for each changed file whose
 * lines are not shown, and `lead` what stands above the diff.
 */
export function changes(
  subject,
  {
    takesComments = false,
    fileAction = undefined,
    unshownAction = undefined,
    lead = undefined,
    every = SELDOM,
  } = {},
) {
  const name = JSON.stringify(subject);
  return loaded(query("review.changes", subject, every), (found) => {
    const { files, commits, commitCount } = found;
    const hasUnshown = found.unshown.length > 0;
    const above = [
      lead?.(found),
      hasUnshown && h(".notice.warn", h("p", t("changes.unshown")), pathList(found.unshown, unshownAction)),
      takesComments && commentList(subject.workspaceId, found.comments),
    ];
    if (!files.length && hasUnshown) return [above];
    if (!files.length) return [above, empty(found.onlyNew ? t("changes.nothingNew") : t("changes.none"))];
    const open = files.find((each) => each.path === chosenFiles.get(name)) ?? files[0];
    chosenFiles.set(name, open.path);
    const entry = (file) =>
      button([h("span.grow.clip", file.path), counts(file)], () => chosenFiles.set(name, file.path), {
        key: file.path,
        class: "quiet item",
        title: file.path,
        "aria-current": file === open && "true",
      });
    const commit = ({ id, subject, author, at }) =>
      h(
        "li.line",
        { key: id },
        h("code.muted", id.slice(0, 8)),
        h("span.grow.clip", subject),
        h("span.muted", author),
        time(at),
      );
    const layout = preferences.isSideBySide ? t("changes.unified") : t("changes.sideBySide");
    return [
      above,
      commitCount > 0 &&
        h(
          "details",
          { open: commitCount <= 3 },
          h("summary", t("changes.commits", { n: commitCount })),
          h("ul", commits.map(commit)),
          commitCount > commits.length && h("p.muted", t("common.cut", { n: commits.length })),
        ),
      h(
        ".changes",
        h(
          "nav",
          { "aria-label": t("changes.files", { n: files.length }) },
          h("p.muted", t("changes.files", { n: files.length })),
          files.slice(0, filesShown).map(entry),
          files.length > filesShown && button(t("common.more"), () => (filesShown += FILES_SHOWN)),
        ),
        h(
          ".card.flush.file",
          h(
            ".line.wraps",
            h("code.clip", open.oldPath && `${open.oldPath} → `, open.path),
            pill(label("change", open.status)),
            actions(
              fileAction?.(open),
              button(layout, () => prefer({ isSideBySide: !preferences.isSideBySide }), {
                class: "small",
                key: "layout",
              }),
            ),
          ),
          region(
            `${name} ${open.path}`,
            () => fileText(subject, found, open, takesComments && subject.workspaceId),
            JSON.stringify([found.version, found.comments]),
          ),
        ),
      ),
    ];
  });
}
