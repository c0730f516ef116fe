// The requests that wait for a person. They stay on the screen under every view.

import { act, announce, complain } from "../acting.js";
import { h } from "../dom.js";
import { field, typed } from "../forms.js";
import { label, t } from "../i18n.js";
import { SELDOM, query, redraw, watch } from "../live.js";
import { go, href, isWithin } from "../route.js";
import { button, facts, focusOn, icon, pathList, pill, time } from "../ui.js";
import { findWorkspace, overview, sessionName, workspaceTag } from "../world.js";
import { call } from "../api.js";
import { mayLeaveComments, saveTypedComments } from "./comments.js";
import { markShownAsReviewed } from "./since_review.js";

/** Arguments that say nothing of what a call does. Its workspace is named in the sentence. */
const PLUMBING = ["checkVersion", "intent", "waitSeconds", "tailLines", "workspaceId"];
const SETTLING = 600;
let shown = "";
let settling = null;
/** The requests that waited when the person folded the tray. A newcomer unfolds it. */
let foldedOver = [];
/** The ids of the landings' requests that waited when the tray was last drawn. */
let heldLandings = [];

/** When requests come or go, the buttons move. A press that was aimed before that must not land on another. */
function hasJustMoved(requests) {
  const ids = requests.map((each) => each.id).join();
  if (ids !== shown) {
    shown = ids;
    clearTimeout(settling);
    settling = setTimeout(() => {
      settling = null;
      redraw();
    }, SETTLING);
  }
  return settling !== null;
}

/** Whole, never shortened: this is what the person agrees to. */
function argument([name, value]) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const workspace = /^(target)?workspaceId$/i.test(name) && findWorkspace(value);
  const words = name.replace(/([a-z])([A-Z])/g, (_, last, first) => `${last} ${first.toLowerCase()}`);
  return [words, [h("code.text", text), workspace && h("span.muted", ` ${workspace.root}`)]];
}

function outcome(request, isApproved, option) {
  if (!isApproved) return t("approvals.denied");
  if (option) return t("approvals.chose", { option });
  const mustRepeat = request.kind === "call" && request.sessionKind === "client";
  return mustRepeat ? t("approvals.repeat") : t("approvals.approved");
}

export function answers(request, isHeld) {
  const note = `approval ${request.id}`;
  const answer = (text, approve, choice, style) => {
    const send = async () => {
      if (request.kind === "landing" && !(await mayLeaveComments(request, text))) return;
      const given = { requestId: request.id, approve, choice: choice ?? (typed(note)?.trim() || undefined) };
      if (!(await act("approval.answer", given))) return;
      announce(outcome(request, approve, choice));
    };
    return button(text, send, { class: style, "aria-disabled": isHeld });
  };
  const allowMedium = async () => {
    const given = { requestId: request.id, choice: typed(note)?.trim() || undefined };
    if (await act("agent.allow", given)) announce(t("approvals.approved"));
  };
  const sendBack = async () => {
    if (!(await saveTypedComments(request.arguments.workspaceId))) return;
    const result = await act("review.sendBack", { requestId: request.id, reason: typed(note) ?? "" });
    if (!result) return;
    markShownAsReviewed(request);
    announce(t("approvals.sentBack"));
  };
  const hasOptions = request.options.length > 0;
  return h(
    ".actions",
    !hasOptions &&
      field("input", note, { placeholder: t("approvals.note"), "aria-label": t("approvals.note") }),
    answer(t("approvals.deny"), false),
    request.kind === "landing" && button(t("approvals.sendBack"), sendBack, { "aria-disabled": isHeld }),
    request.sessionKind === "agent" &&
      request.risk === "medium" &&
      button(t("approvals.allowMedium"), allowMedium, { "aria-disabled": isHeld }),
    hasOptions
      ? request.options.map((option) => answer(option, true, option, "primary"))
      : answer(t("approvals.approve"), true, undefined, "primary"),
  );
}

const isDiscarding = (request) => request.operation === "workspace.cleanup" && request.arguments.discard;

/** What the call would destroy, as it is now. */
function losses(request) {
  const { id, operation, arguments: given } = request;
  const look = (name, args) => watch(`losses ${id}`, () => call(name, args), SELDOM).data;
  if (isDiscarding(request)) {
    const found = look("workspace.inspectCleanup", { workspaceId: given.workspaceId });
    const staysOnItsBranch = ({ detail }) =>
      findWorkspace(given.workspaceId)?.branch && detail.startsWith(found.delivery.evidence);
    const lost =
      found?.blockers.filter((each) => each.code === "UNRESOLVED_CHANGES" && !staysOnItsBranch(each)) ?? [];
    return [
      ...lost.map(({ detail, paths }) => [h("p", detail), paths && pathList(paths)]),
      found?.notes?.map((note) => h("p", note)),
    ].filter(Boolean);
  }
  if (operation === "workspace.undo") {
    const found = look("workspace.previewUndo", { ...given, workspaceId: request.actsIn });
    return found ? [pathList([...found.restored, ...found.removed]), h("p.muted", found.note)] : [];
  }
  return [];
}

/** What a call puts at stake beyond files, which its arguments do not tell a person. */
function stake({ id, operation, arguments: given }) {
  if (operation === "session.resume") {
    const session = query("overview.session", { sessionId: given.sessionId }, SELDOM).data?.session;
    return [
      session &&
        h(
          ".line",
          h("a", { href: href("session", session.id) }, sessionName(session)),
          workspaceTag(session.workspaceId),
        ),
      h("p", t("approvals.takesOver")),
    ];
  }
  if (operation !== "workspace.undo" || !given.moveBranch) return false;
  const leaving = query("overview.request", { requestId: id }, SELDOM).data?.leavingCommits;
  return [h("p", t("approvals.movesBranch")), leaving?.length > 0 && pathList(leaving)];
}

function card(request, isHeld) {
  const { id, kind, operation, risk, sessionId, sessionKind, sessionTitle, summary, earlier } = request;
  const hidden = isDiscarding(request) ? [...PLUMBING, "discard"] : PLUMBING;
  const given = Object.entries(request.arguments).filter(
    ([name, value]) => value !== null && value !== false && !hidden.includes(name),
  );
  const deed = label(
    "deed",
    isDiscarding(request) ? "discard" : operation.replace(".", "_"),
    t("approvals.call", { operation: request.action }),
  );
  const headings = {
    call: t("approvals.wants", { deed }),
    decision: t("approvals.question"),
    landing: t("approvals.landing"),
  };
  const evidence = kind === "landing" ? query("overview.request", { requestId: id }, SELDOM).data : null;
  const lost = losses(request);
  const answered = ({ state, choice, answeredAt }) =>
    h(
      "p",
      state === "denied" ? t("approvals.denied") : t("approvals.approved"),
      choice && ` “${choice}”`,
      " ",
      time(answeredAt),
    );
  return h(
    "article.approval",
    { key: id, "data-id": id, tabindex: -1 },
    h(
      ".line.wraps",
      evidence?.taskId
        ? h("a", { href: href("task", evidence.taskId) }, evidence.taskTitle)
        : h(
            "a",
            { href: href("session", sessionId) },
            sessionName({ id: sessionId, kind: sessionKind, title: sessionTitle }),
          ),
      h("strong", headings[kind]),
      workspaceTag(request.actsIn, { withProject: true }),
      kind === "call" && pill(label("risk", risk), risk === "high" ? "bad" : "warn"),
      time(request.createdAt),
      kind === "landing" && button(t("approvals.evidence"), () => go("request", id), { class: "small" }),
    ),
    h(
      ".asked",
      kind === "call"
        ? facts(
            [t("approvals.stake"), stake(request)],
            [t("approvals.lost"), lost.length > 0 && lost],
            [
              t("approvals.effect"),
              summary.includes("\n") && h("code.text", summary.slice(summary.indexOf("\n") + 1)),
            ],
            ...given.map(argument),
            [t("approvals.earlier"), earlier.length > 0 && earlier.map(answered)],
          )
        : h("p.text", summary),
    ),
    answers(request, isHeld),
  );
}

/** To the request with this id, or else to the first. */
export function goToApprovals(requestId = "") {
  foldedOver = [];
  redraw();
  queueMicrotask(() => focusOn(requestId ? `.approval[data-id="${requestId}"]` : ".approval"));
}

/** A landing's request that leaves the tray unanswered must not pass for one that has landed. */
function tellOfLapses(requests) {
  const waiting = requests.filter((each) => each.kind === "landing").map((each) => each.id);
  const gone = heldLandings.filter((id) => !waiting.includes(id) && !isWithin("request", id));
  heldLandings = waiting;
  const tell = ({ request, landing }) =>
    request.state === "lapsed" && announce(`${landing.branch} → ${landing.target}`, t("approvals.lapsed"));
  for (const requestId of gone) call("overview.request", { requestId }).then(tell, complain);
}

export function approvalTray() {
  const { approvals: all, guard } = overview();
  tellOfLapses(all);
  // A request's own page has its answers.
  const approvals = all.filter((each) => !isWithin("request", each.id));
  const isOpen = approvals.some((each) => !foldedOver.includes(each.id));
  const fold = () => (foldedOver = isOpen ? approvals.map((each) => each.id) : []);
  const isHeld = hasJustMoved(approvals) || Boolean(guard);
  return h(
    "section.tray",
    { "aria-label": t("approvals.title") },
    h(
      "h2",
      { "aria-live": "polite" },
      approvals.length > 0 &&
        button([icon("chevron"), t("approvals.waiting", { n: approvals.length })], fold, {
          key: "fold",
          class: "quiet",
          "aria-expanded": String(isOpen),
        }),
    ),
    isOpen &&
      h(
        ".requests",
        approvals.map((each) => card(each, isHeld)),
      ),
  );
}
