// A workspace's checkpoints, and going back to one.

import { act, announce, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { dateTime, t } from "../i18n.js";
import { ONCE, SELDOM, list } from "../live.js";
import { href } from "../route.js";
import {
  button,
  empty,
  facts,
  loaded,
  moreButton,
  pathList,
  pill,
  primary,
  steadyRows,
  time,
} from "../ui.js";
import { workspaceName } from "../world.js";
import { changes } from "./changes.js";

/** The reason that the host gives to the checkpoints that it takes around an undo. */
const AROUND_UNDO = /^(before|after) undoing to (cp-[0-9a-f]+)$/;

/** What an undo would do now. One that is refused as it stands may be possible if the branch goes back too. */
async function planUndo(args) {
  const { workspaceId, checkpointId } = args;
  try {
    const { restored, removed, kept, missing, note } = await call("workspace.previewUndo", args);
    const move = args.moveBranch && (await call("overview.branchMove", { workspaceId, checkpointId }));
    return { args, restored, removed, kept, missing, note, move };
  } catch (error) {
    if (args.paths || args.moveBranch || error.code !== "INVALID_STATE") throw error;
    return planUndo({ ...args, moveBranch: true });
  }
}

function describePlan({ restored, removed, kept, missing, note, move }, checkpoint) {
  const listed = (names) => names?.length > 0 && pathList(names);
  const aboutBranch = move?.switchesTo
    ? t("checkpoints.switches", { branch: move.switchesTo })
    : t("checkpoints.movesBranch");
  return [
    h("p", t("checkpoints.warning", { time: dateTime(checkpoint.at) })),
    move && h(".notice.warn", aboutBranch),
    facts(
      [t("checkpoints.leaving"), move && (move.leaving ? listed(move.leaving) : t("checkpoints.notKnown"))],
      [t("checkpoints.returning"), listed(move?.returning)],
      [t("checkpoints.restored"), listed(restored)],
      [t("checkpoints.removed"), listed(removed)],
      [t("checkpoints.kept"), listed(kept)],
      [t("checkpoints.missing"), listed(missing)],
    ),
    kept.length > 0 && h("p.muted", t("checkpoints.keptHelp")),
    note && h("p.muted", note),
  ];
}

/** The plan that the person agreed to, if any. They are asked again whenever it changed while they read it. */
async function agreedPlan(workspace, checkpoint, paths) {
  const asked = { workspaceId: workspace.id, checkpointId: checkpoint.id, paths };
  let shown = await planUndo(asked);
  let hasChanged = false;
  while (true) {
    const body = [
      hasChanged && h(".notice.warn", { role: "alert" }, t("checkpoints.planChanged")),
      describePlan(shown, checkpoint),
    ];
    if (!(await confirm({ title: workspaceName(workspace), body, action: t("checkpoints.undo") }))) return;
    const present = await planUndo(asked);
    if (JSON.stringify(present) === JSON.stringify(shown)) return shown;
    shown = present;
    hasChanged = true;
  }
}

async function undo(workspace, checkpoint, paths) {
  const plan = await agreedPlan(workspace, checkpoint, paths).catch(complain);
  if (!plan) return;
  const result = await act("workspace.undo", plan.args, workspace.root);
  if (!result) return;
  announce(
    t(result.missing ? "checkpoints.undoneInPart" : "checkpoints.undone"),
    result.kept.length > 0 && t("checkpoints.someKept"),
  );
}

/** What an undo took away was meant to go, so it is not shown as lost. */
const isResultOfUndo = ({ reason }) => AROUND_UNDO.exec(reason)?.[1] === "after";

function reasonOf({ reason }, all) {
  const [, moment, targetId] = AROUND_UNDO.exec(reason) ?? [];
  if (!moment) return reason;
  if (moment === "before") return t("checkpoints.beforeUndo");
  const target = all.find((each) => each.id === targetId);
  return target ? t("checkpoints.afterUndoTo", { time: dateTime(target.at) }) : t("checkpoints.afterUndo");
}

/** The first checkpoint has none before it to differ from. */
function sizeOf({ files, changed }, isFirst) {
  if (isFirst) return t("checkpoints.saved", { n: files });
  return changed ? t("checkpoints.changed", { n: changed }) : t("checkpoints.unchanged");
}

export function checkpoints(workspace, chosenId) {
  const source = list(
    "workspace.checkpoints",
    "checkpoints",
    { workspaceId: workspace.id },
    { every: SELDOM },
  );
  return loaded(source, ({ checkpoints: all, unprotected, nextCursor }) => {
    const position = all.findIndex((each) => each.id === chosenId);
    const [chosen, earlier] = position < 0 ? [] : all.slice(position);
    const first = nextCursor ? undefined : all.at(-1);
    const entry = (each) =>
      h(
        "a.item",
        {
          key: each.id,
          href: href("worktree", workspace.id, "checkpoints", each.id),
          "aria-current": each.id === chosenId && "true",
        },
        h("span.grow.clip", reasonOf(each, all)),
        each.lost > 0 && !isResultOfUndo(each) && pill(t("checkpoints.lost", { n: each.lost }), "bad"),
        h("span.muted", sizeOf(each, each === first)),
        time(each.at),
      );
    const restoreOne = ({ path, oldPath }) =>
      button(t("checkpoints.undoFile"), () => undo(workspace, earlier, oldPath ? [path, oldPath] : [path]), {
        class: "small",
      });
    return [
      unprotected && h(".notice.warn", unprotected),
      all.length ? steadyRows("checkpoints", all.map(entry)) : empty(t("checkpoints.none")),
      moreButton(source),
      chosen &&
        h(
          ".line.wraps",
          h("h2.grow", dateTime(chosen.at)),
          button(t("checkpoints.goBack"), () => undo(workspace, chosen)),
          earlier && button(t("checkpoints.undoAll"), () => undo(workspace, earlier), primary),
        ),
      earlier &&
        changes(
          { workspaceId: workspace.id, checkpoints: [earlier.id, chosen.id] },
          { fileAction: restoreOne, unshownAction: restoreOne, every: ONCE },
        ),
    ];
  });
}
