// A person's comments on a diff: writing one, where each belongs, and the list of them all.

import { act, announce, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { draftsUnder, field, forget, form, sendDraft, submitButton } from "../forms.js";
import { t } from "../i18n.js";
import { isWithin } from "../route.js";
import { button, pill, time } from "../ui.js";

const CODE_KEPT = 200;
/** The server is given more than it keeps, since it can mask only a secret that it sees whole. */
const CODE_GIVEN = 20_000;
/** A comment's draft is named by this, and then its place as JSON. */
const DRAFT = "comment ";

const codeOf = (row, length) => [...row.tokens.map(([, text]) => text).join("")].slice(0, length).join("");

/** What a comment on this row of a diff is about. A removed line has the number that it used to have. */
export const placeOf = (row) => ({
  line: row.new ?? row.old,
  about: { code: codeOf(row, CODE_GIVEN), isRemoved: row.kind === "removed" },
});

/** The nearest row that still reads as the commented line did. A comment that kept no text goes by its number. */
export function rowOf(rows, { line, about }) {
  if (!about) return rows.find((row) => row.new === line);
  const distance = (row) => Math.abs((row.new ?? row.old) - line);
  return rows
    .filter((row) => row.kind !== "hunk" && (row.kind === "removed") === about.isRemoved)
    .filter((row) => [CODE_KEPT, CODE_GIVEN].some((length) => codeOf(row, length) === about.code))
    .sort((a, b) => distance(a) - distance(b))[0];
}

export function commentBox(place, row, close) {
  const name = DRAFT + JSON.stringify(place);
  const cancel = () => {
    forget(name);
    close();
  };
  const send = async (text) => {
    // On a request's page, comments go together, with Send back.
    const hold = isWithin("request");
    const result = await act("review.comment", { ...place, ...placeOf(row), text, hold });
    if (!result) return false;
    close();
    if (hold) announce(t("approvals.commentWaits"));
    else announce(result.comment.deliveredTo ? t("changes.delivered") : t("changes.waits"));
    return true;
  };
  return form(
    ".composer.remark",
    () => sendDraft(name, send),
    field("textarea", name, { rows: 2, autofocus: true, "aria-label": t("changes.comment") }),
    button(t("common.cancel"), cancel),
    submitButton(t("common.send")),
  );
}

const placeOfDraft = (name) => JSON.parse(name.slice(DRAFT.length));

const typedComments = (workspaceId) =>
  draftsUnder(`${DRAFT}{`).filter(([name]) => placeOfDraft(name).workspaceId === workspaceId);

/** Resolves to whether to answer a landing's request. It asks first if the answer would leave comments out. */
export async function mayLeaveComments(request, action) {
  const { workspaceId } = request.arguments;
  // A diff that cannot be read must not keep the person from answering.
  const saved = await call("review.changes", { workspaceId, requestId: request.id }).catch(() => null);
  const waiting = saved?.comments.filter((each) => !each.deliveredTo) ?? [];
  const texts = [...waiting.map((each) => each.text), ...typedComments(workspaceId).map(([, text]) => text)];
  if (texts.length === 0) return true;
  const entries = texts.map((text) => h("li.text", text));
  const body = [h("p", t("approvals.unsentHelp")), h("ul.capped", entries)];
  return confirm({ title: t("approvals.unsent", { n: texts.length }), body, action });
}

/** Saves the comments on this worktree that were typed and not sent. Resolves to whether all were saved. */
export async function saveTypedComments(workspaceId) {
  for (const [name, text] of typedComments(workspaceId)) {
    const place = placeOfDraft(name);
    if (!(await act("review.comment", { ...place, text, hold: true }))) return false;
    forget(name);
  }
  return true;
}

const delivery = (deliveredTo) => pill(deliveredTo ? t("changes.wasDelivered") : t("changes.isWaiting"));

export const remark = ({ id, text, at, deliveredTo }) =>
  h(".remark.line", { key: id }, h("span.text.grow", text), delivery(deliveredTo), time(at));

/** Every comment, also one whose line has left the diff. */
export function commentList(workspaceId, comments) {
  const withdraw = (commentId) => act("review.withdraw", { workspaceId, commentId });
  const entry = ({ id, path, line, text, deliveredTo }) =>
    h(
      "li.line.wraps",
      { key: id },
      h("code.clip", `${path}:${line}`),
      h("span.text.grow", text),
      delivery(deliveredTo),
      !deliveredTo && button(t("changes.withdraw"), () => withdraw(id), { class: "small" }),
    );
  return (
    comments.length > 0 &&
    h(
      "details.comments",
      { key: "comments", open: true },
      h("summary", t("changes.comments", { n: comments.length })),
      h("ul.capped", comments.map(entry)),
    )
  );
}
