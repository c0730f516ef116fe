// Lists of activities: the bar of live ones under every view, and the page with all of them.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { list } from "../live.js";
import { prefer, preferences } from "../preferences.js";
import { href } from "../route.js";
import { button, empty, header, icon, loaded, moreButton, pill, status, tabs, time, toneOf } from "../ui.js";
import { overview, workspaceTag } from "../world.js";

export const isLive = (activity) => !["exited", "failed", "stopped"].includes(activity.state);

/** Stops this one activity and what it started, and nothing else of its session. */
export function stopButton(activity, { waitSeconds = 0, then } = {}) {
  const stop = async () => {
    await act("activity.stop", { activityId: activity.id, waitSeconds });
    await then?.();
  };
  const props = { class: "small", "aria-label": t("activities.stopOne", { name: activity.name }) };
  return isLive(activity) && button(t("activities.stop"), stop, props);
}

export function readiness(activity) {
  const state = activity.readiness;
  return isLive(activity) && state !== "not-applicable" && pill(label("readiness", state), toneOf(state));
}

export const ports = (activity) =>
  activity.ports.map((port) =>
    h(
      "a.mono",
      { href: `http://localhost:${port}/`, target: "_blank", rel: "noopener noreferrer" },
      `:${port}`,
    ),
  );

export function ending({ exit }) {
  if (!exit) return null;
  const how =
    exit.signal ?? (exit.code !== undefined && t("activities.exitCode", { code: String(exit.code) }));
  return [label("exit", exit.reason), how].filter(Boolean).join(" · ");
}

function activityRow(activity, stopping) {
  const { id, kind, name, command, workerSessionId } = activity;
  const page = kind === "agent" && workerSessionId ? href("session", workerSessionId) : href("activity", id);
  const isCommand = kind === "process" || kind === "shell";
  return h(
    "li",
    { key: id },
    h("span.kind", label("kind", kind)),
    h(
      "a.item",
      { href: page },
      h("span.clip", name),
      isCommand && command !== name && h("code.clip.muted", command),
    ),
    h(
      ".line.state",
      status(activity.state),
      readiness(activity),
      ports(activity),
      h("span.muted.clip", ending(activity)),
    ),
    h(".origin", workspaceTag(activity.workspaceId, { withProject: true })),
    time(activity.startedAt),
    h(
      ".actions",
      h("a.button.small", { href: href("activity", id) }, t("activities.log")),
      stopButton(activity, stopping),
    ),
  );
}

export const activityRows = (activities, stopping) =>
  h(
    "ul.activities",
    activities.map((each) => activityRow(each, stopping)),
  );

export function activityBar() {
  const { activities } = overview();
  const isOpen = preferences.barIsOpen && activities.length > 0;
  const unknown = activities.filter((each) => each.state === "unknown").length;
  return h(
    "section.bar",
    { "aria-label": t("activities.bar") },
    h(
      "button.quiet",
      { "aria-expanded": String(isOpen), onclick: () => prefer({ barIsOpen: !preferences.barIsOpen }) },
      icon("chevron"),
      t("activities.bar"),
      h("span.count", activities.length),
      unknown > 0 && pill(t("activities.unknown", { n: unknown }), "warn"),
    ),
    isOpen && activityRows(activities),
  );
}

export function activitiesView(state) {
  const source = list("activity.list", "activities", { state });
  const tab = (each, name) => [href("activities", each), name, each === state];
  return [
    header(t("nav.activities")),
    tabs([
      tab(undefined, t("common.all")),
      ...["running", "failed", "exited", "stopped"].map((each) => tab(each, label("state", each))),
    ]),
    h(
      ".body",
      { key: state ?? "all" },
      loaded(source, ({ activities }) =>
        activities.length
          ? [h(".card.flush", activityRows(activities)), moreButton(source)]
          : empty(t("activities.none"), t("activities.noneHelp")),
      ),
    ),
  ];
}
