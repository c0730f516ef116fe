// A hosted agent's messages, those that wait in its queue, and a box for another.

import { act, complain } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, form, sendDraft, submitButton } from "../forms.js";
import { compact, label, t } from "../i18n.js";
import { watch } from "../live.js";
import { href } from "../route.js";
import { button, loaded, pill, status, time } from "../ui.js";
import { overview, workspaceTag } from "../world.js";

const wholeTexts = new Map();

/** A transcript only grows, so only what is new is fetched. */
async function catchUp(sessionId, known) {
  let page;
  let messages = known?.messages ?? [];
  do {
    page = await call("agent.transcript", { sessionId, cursor: String(messages.length) });
    messages = messages.concat(page.messages);
  } while (page.nextCursor);
  return { ...page, messages };
}

/** For a running agent: that its provider is failing, or that its model is slow to answer. Otherwise nothing. */
export function modelTrouble(sessionId) {
  const agent = watch(`trouble ${sessionId}`, (known) => catchUp(sessionId, known)).data?.agent;
  return agent?.state === "running" && agent.reason;
}

async function readWhole(sessionId, messageId) {
  let [text, cursor] = ["", undefined];
  do {
    const page = await call("agent.transcript", { sessionId, messageId, cursor });
    [text, cursor] = [text + page.messages[0].text, page.nextCursor];
  } while (cursor);
  wholeTexts.set(messageId, text);
}

const textOf = (message) => wholeTexts.get(message.id) ?? message.text;

const showAll = (sessionId, { id, truncated }) =>
  truncated &&
  !wholeTexts.has(id) &&
  button(t("agent.showAll"), () => readWhole(sessionId, id).catch(complain), { class: "small" });

/** A call shows the workspace that it ran in, which need not be where the agent is now. */
function toolCall(sessionId, made, result, workspaceId) {
  const gist = Object.values(made.arguments ?? {}).find((value) => typeof value === "string");
  return h(
    "details.call",
    { key: made.id },
    h(
      "summary",
      h("code", made.name.replace("_", ".")),
      h("span.muted.clip.grow", gist),
      result ? result.isError && pill(label("state", "failed"), "bad") : pill(t("agent.noResult")),
      workspaceTag(workspaceId),
    ),
    made.arguments && h("pre", JSON.stringify(made.arguments, null, 2)),
    result && [h("pre", textOf(result)), showAll(sessionId, result)],
  );
}

function messageList(sessionId, messages, runs) {
  const workspaceOf = new Map(runs.map((run) => [run.id, run.workspaceId]));
  const results = new Map(
    messages.filter((each) => each.role === "tool").map((each) => [each.toolCallId, each]),
  );
  const cited = ({ id, title, why }) =>
    h("a", { href: href("knowledge", "published", id), title: why }, title);
  const item = (message) => {
    const { id, role, model, images, knowledge, toolCalls = [] } = message;
    const said = [textOf(message) && h("p.text", textOf(message)), showAll(sessionId, message)];
    const sources = knowledge && h(".line.wraps", h("span.muted", t("agent.recalled")), knowledge.map(cited));
    if (role === "context")
      return h("li", { key: id }, h("details", h("summary.muted", label("speaker", role)), said), sources);
    return h(
      `li.${role}`,
      { key: id },
      textOf(message) &&
        h(
          ".line",
          h("strong", label("speaker", role)),
          model && h("span.muted", `${model} ·`),
          time(message.createdAt),
        ),
      said,
      images && pill(t("agent.images", { n: images })),
      sources,
      toolCalls.map((made) =>
        toolCall(sessionId, made, results.get(made.id), workspaceOf.get(message.runId)),
      ),
    );
  };
  return h("ol", messages.filter((each) => each.role !== "tool").map(item));
}

function queued({ id, message, state, workspaceId }, agent) {
  const isHeard = ["running", "awaiting-approval"].includes(agent.state);
  const resolve = (text, action) =>
    button(text, () => act("agent.resolveQueued", { queueItemId: id, action }), { class: "small" });
  return h(
    "li.line.wraps",
    { key: id },
    status(state),
    h("span.grow.clip", { title: message }, message),
    workspaceTag(workspaceId),
    state === "queued" && !isHeard && resolve(t("agent.deliver"), "rebind"),
    state !== "queued" && resolve(t("agent.rebind"), "rebind"),
    state === "blocked-workspace-change" && resolve(t("agent.keep"), "keep"),
    resolve(t("agent.withdraw"), "cancel"),
  );
}

function composer({ sessionId, acceptsMessages }) {
  if (!acceptsMessages) return h("p.muted", t("agent.noMessages"));
  const name = `message ${sessionId}`;
  const isAsking = overview().approvals.some((each) => each.sessionId === sessionId);
  return form(
    isAsking ? ".composer.yields" : ".composer",
    () => sendDraft(name, (message) => act("agent.send", { sessionId, message })),
    field("textarea", name, {
      rows: 2,
      placeholder: t("agent.placeholder"),
      "aria-label": t("agent.message"),
    }),
    submitButton(t("common.send")),
  );
}

export function conversation(sessionId, runs) {
  const source = watch(`transcript ${sessionId}`, (known) => catchUp(sessionId, known), 1000);
  return loaded(source, ({ agent, messages, queue }) => [
    h(
      ".conversation",
      { follow: true, tabindex: 0, role: "log", "aria-label": t("session.conversation") },
      messageList(sessionId, messages, runs),
      agent.reason && h(".notice.warn.text", agent.reason),
    ),
    h(
      ".reply.stack",
      queue.length > 0 &&
        h(
          "ul.queue",
          { "aria-label": t("agent.queue") },
          queue.map((each) => queued(each, agent)),
        ),
      composer(agent),
      h(
        "p.muted",
        agent.usage && [
          t("agent.usage", {
            input: compact(agent.usage.inputTokens),
            output: compact(agent.usage.outputTokens),
          }),
          " · ",
        ],
        `${agent.runner} · `,
        t("agent.allowed", { risk: label("risk", agent.allow) }),
      ),
    ),
  ]);
}
