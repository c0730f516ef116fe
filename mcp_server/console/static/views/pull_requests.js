// A worktree's pull request: what the forge last said of it, sending it, and agreeing to a stranger's code.

import { act, announce, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { SELDOM, query } from "../live.js";
import { button, facts, pathList, pill, time, toneOf } from "../ui.js";
import { workspaceName } from "../world.js";
import { commitsOf, hasWorkToLand, planFor, queueAsPlanned } from "./landing.js";

const REVIEW_TONES = { approved: "good", changesRequested: "warn" };

const isOpen = (request) => request?.state === "open" || request?.state === "draft";

const forgeOf = (workspace) => query("overview.forge", { workspaceId: workspace.id }, SELDOM).data;

export const canLand = (workspace) => !forgeOf(workspace)?.blocksCheck;

export function canSend(workspace, work) {
  const forge = forgeOf(workspace);
  return Boolean(forge?.hasRemote) && !forge.strangersRequest && hasWorkToLand(work);
}

/** Open or update the worktree's request. With `stack`, its parents' come first. */
export async function send(workspace, stack = false) {
  const way = { pr: true, stack };
  const plan = await planFor(workspace, way);
  if (!plan) return;
  const body = [
    h("p", plan.hasCheck ? t("pullRequest.checked") : t("pullRequest.untested")),
    [...plan.parents, plan].map((each) => commitsOf(each, t("pullRequest.route", each))),
    plan.note && h("p.muted", plan.note),
  ];
  if (await confirm({ title: workspaceName(workspace), body, action: t("pullRequest.push") })) {
    await queueAsPlanned(workspace, plan, way);
  }
}

async function renew(workspace) {
  const result = await act("workspace.renewPullRequests", {}, workspace.root);
  if (result?.problem) complain({ code: "TARGET_UNAVAILABLE", message: result.problem });
  else if (result) announce(t("pullRequest.renewed"));
}

async function agree(workspace, number) {
  const shown = await call("workspace.previewAgree", { number }, workspace.root).catch(complain);
  if (!shown) return;
  const commands = Object.entries(shown.commands).map(([name, command]) => `${name}: ${command}`);
  const body = [
    h("p", t("pullRequest.agreeWarning")),
    facts(
      [t("pullRequest.commits"), pathList(shown.heads.map((head) => head.slice(0, 10)))],
      [t("pullRequest.copied"), shown.copied.length > 0 && pathList(shown.copied)],
      [t("pullRequest.commands"), commands.length > 0 && pathList(commands)],
    ),
  ];
  const title = t("pullRequest.numbered", { number: String(number) });
  if (!(await confirm({ title, body, action: t("pullRequest.agree"), isDangerous: true }))) return;
  const result = await act("workspace.agree", { number, heads: shown.heads }, workspace.root);
  if (result) announce(t("pullRequest.agreed"), ...result.notes);
}

function lastSeen(request) {
  const { url, number, state, checks, review, seenAt } = request;
  const name = t("pullRequest.numbered", { number: String(number) });
  // The address is the forge's text.
  const isWebAddress = /^https?:\/\//.test(url);
  return [
    isWebAddress ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, name) : name,
    pill(label("pullRequestState", state)),
    isOpen(request) && checks && pill(label("pullRequestChecks", checks), toneOf(checks)),
    isOpen(request) && review && pill(label("pullRequestReview", review), REVIEW_TONES[review]),
    h("span.muted", t("pullRequest.seen"), " ", time(seenAt)),
  ];
}

const strangersNotice = (workspace, number) =>
  h(
    ".notice.warn",
    h("p", t("pullRequest.strangers", { number: String(number) })),
    button(t("pullRequest.agree"), () => agree(workspace, number)),
  );

export function pullRequest(workspace, work) {
  if (!work?.target) return null;
  const forge = forgeOf(workspace);
  const request = work.pullRequest;
  const sending = isOpen(request) ? t("pullRequest.update") : t("pullRequest.open");
  return [
    forge?.strangersRequest && strangersNotice(workspace, forge.strangersRequest),
    (request || forge?.hasRemote) &&
      h(
        ".line.wraps.pull-request",
        request ? lastSeen(request) : h("span.muted", t("pullRequest.none")),
        button(t("pullRequest.renew"), () => renew(workspace), { class: "small" }),
        canSend(workspace, work) && button(sending, () => send(workspace), { class: "small" }),
      ),
  ];
}
