// What a person can change about a loop: its requirement, commands and budget, its roles' memory, and its end.

import { act, announce, complain, confirm, confirmLoss } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { field, form, sendDraft, submitButton } from "../forms.js";
import { label, number, t } from "../i18n.js";
import { SELDOM, list } from "../live.js";
import { actions, button, danger, facts, pill, section } from "../ui.js";
import { editor } from "./editor.js";
import { go } from "../route.js";

const COMMANDS = ["test", "serve", "setup", "regression", "acceptance"];

export async function resolve(args) {
  const result = await act("devloop.resolve", args);
  if (result) announce(result.done);
  return result;
}

/** A controller ends when its loop needs a person, so an answer that frees a hosted loop starts another. */
export async function resolveAndGoOn({ project, wasHosted }, args) {
  const loopId = project.id;
  const result = await resolve({ loopId, ...args });
  if (!result || !wasHosted) return result;
  const after = await call("devloop.status", { loopId }).catch(complain);
  const isFree = ["prd_drafting", "running"].includes(after?.project.status) && after.driver !== "client";
  if (isFree && (await act("devloop.run", { loopId }))) announce(t("loop.goesOn"));
  return result;
}

export async function accept({ project, branch }) {
  const body = [h("p", t("loop.acceptWarning")), h("code.command", `git merge ${branch}`)];
  if (await confirm({ title: project.name, body, action: t("loop.accept") })) {
    await resolve({ loopId: project.id, action: "accept" });
  }
}

export async function landLoop({ project }) {
  if (!(await confirm({ title: project.name, body: h("p", t("loop.landWarning")), action: t("work.land") })))
    return;
  if (await act("devloop.land", { loopId: project.id })) go("loop", project.id, "changes");
}

export async function runHosted({ project }) {
  if (await confirm({ title: project.name, body: h("p", t("loop.runWarning")), action: t("loop.run") })) {
    await act("devloop.run", { loopId: project.id });
  }
}

async function abandon({ id, name }) {
  if (await confirmLoss(name, t("loop.abandonWarning"), t("loop.abandon")))
    await resolve({ loopId: id, action: "abandon" });
}

function feedback(loopId) {
  const name = `feedback ${loopId}`;
  const send = async (text) => {
    const result = await act("devloop.feedback", { loopId, text });
    if (result) announce(t("loop.feedbackSent"));
    return result;
  };
  return form(
    ".composer",
    () => sendDraft(name, send),
    field("textarea", name, {
      rows: 3,
      placeholder: t("loop.feedbackHelp"),
      "aria-label": t("loop.feedback"),
    }),
    submitButton(t("common.send")),
  );
}

function commandsPart({ project, commands }, isOpen) {
  // A command that is shown masked or shortened is no basis for an edit, so its field starts empty.
  const whole = (command) => (/\*\*\*|…$/.test(command) ? "" : command);
  const record = {
    id: `${project.id} commands`,
    ...Object.fromEntries(COMMANDS.map((each) => [`${each}Command`, whole(commands[each])])),
  };
  const fields = COMMANDS.map((each) => ({
    name: `${each}Command`,
    title: label("job", each),
    placeholder: record[`${each}Command`] ? null : commands[each],
  }));
  const edit = editor(record, fields, (changes) =>
    resolve({ loopId: project.id, action: "setCommands", ...changes }),
  );
  const shown = COMMANDS.map((each) => [
    label("job", each),
    commands[each] && h("code.text", commands[each]),
  ]);
  return edit.form || h(".card.line", facts(...shown), isOpen && actions(edit.opener));
}

function budgetPart(loop, isOpen) {
  const { project } = loop;
  const record = { id: `${project.id} budget`, tokenBudget: project.token_budget };
  const fields = [
    {
      name: "tokenBudget",
      title: t("loop.newBudget"),
      required: true,
      parse: (text) => Number(text.replace(/[,_\s]/g, "")),
    },
  ];
  const edit = editor(record, fields, (changes) =>
    resolveAndGoOn(loop, { action: "raiseBudget", ...changes }),
  );
  const spent = h(
    ".grow",
    h("p", `${number(project.token_used)} / ${number(project.token_budget)}`),
    h("p.muted", loop.wasHosted ? t("loop.willGoOn") : t("loop.unmetered")),
  );
  return edit.form || h(".card.line", spent, isOpen && actions(edit.opener));
}

function memory(loopId, { agent, topic, content }) {
  const erase = async () =>
    (await confirmLoss(topic, t("loop.memoryWarning"), t("common.delete"))) &&
    resolve({ loopId, action: "deleteMemory", agent, topic });
  return h(
    "details.card",
    { key: `${agent} ${topic}` },
    h("summary", h("span.grow", topic), pill(label("role", agent))),
    h(".stack", h("p.text", content), actions(button(t("common.delete"), erase, danger))),
  );
}

export function steering(loop) {
  const { project } = loop;
  const isOpen = !["shipped-final", "abandoned"].includes(project.status);
  const memories =
    list("devloop.memories", "memories", { loopId: project.id }, { most: Infinity, every: SELDOM }).data
      ?.memories ?? [];
  return h(
    ".narrow.stack.roomy",
    isOpen &&
      section(
        t("loop.feedback"),
        feedback(project.id),
        loop.waitingFeedback &&
          h(
            ".card.line",
            h(
              ".grow",
              loop.waitingFeedback.map((text) => h("p.text", text)),
            ),
            button(t("agent.withdraw"), () => resolve({ loopId: project.id, action: "withdrawFeedback" })),
          ),
      ),
    section(t("loop.commands"), commandsPart(loop, isOpen)),
    section(t("loop.budget"), budgetPart(loop, isOpen)),
    memories.length > 0 &&
      section(
        t("loop.memories"),
        memories.map((each) => memory(project.id, each)),
      ),
    facts(
      [t("common.folder"), h("code", loop.dir)],
      [t("common.workspace"), loop.root && h("code", loop.root)],
      ["ID", h("code", project.id)],
    ),
    isOpen &&
      h(
        ".line",
        button(t("loop.abandon"), () => abandon(project), danger),
      ),
  );
}
