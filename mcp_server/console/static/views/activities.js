// Lists of activities: the bar of live ones under every view, and the page with all of them.

import { act } from "../acting.js";
import { h } from "../dom.js";
import { label, t } from "../i18n.js";
import { list, query } from "../live.js";
import { prefer, preferences } from "../preferences.js";
import { href } from "../route.js";
import {
  button,
  empty,
  header,
  icon,
  loaded,
  moreButton,
  pill,
  status,
  steadyList,
  tabs,
  time,
  toneOf,
} from "../ui.js";
import { overview, workspaceTag } from "../world.js";
import { field, form, labelled, submitButton, typed } from "../forms.js";
import { failuresSource } from "../waiting.js";
import { literally } from "./log.js";

export const isLive = (activity) => !["exited", "failed", "stopped"].includes(activity.state);

/** Whether its command passed. Undefined while it runs, and if a stop came first. */
export function hasPassed({ commandExit, exit }) {
  if (commandExit && !commandExit.afterStop) return commandExit.code === 0;
  return exit?.reason === "timeout" ? false : undefined;
}

/** Its state, unless that hides a failure, or an end that only put a question to the person. */
export function shownState(activity) {
  if (activity.crashed) return "crashed";
  if (activity.state === "exited" && activity.succeeded === false) return "asked";
  return activity.state === "stopped" && hasPassed(activity) === false ? "failed" : activity.state;
}

/** Stops this one activity and what it started, and nothing else of its session. */
export function stopButton(activity, { waitSeconds = 0, afterwards = undefined } = {}) {
  const stop = async () => {
    await act("activity.stop", { activityId: activity.id, waitSeconds });
    await afterwards?.();
  };
  const props = { class: "small", "aria-label": t("activities.stopOne", { name: activity.name }) };
  return isLive(activity) && button(t("activities.stop"), stop, props);
}

export function readiness(activity) {
  const state = activity.readiness;
  const isTelling = isLive(activity) && !activity.crashed && state !== "not-applicable";
  return isTelling && pill(label("readiness", state), toneOf(state));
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

/** A row that has left its list, but is held on the screen, says what has become of it. */
function asItIsNow(gone) {
  const now = query("activity.status", { activityId: gone.id }).data?.activity;
  return { ...gone, state: "unknown", crashed: false, ...now };
}

function activityRow(listed, stopping) {
  const activity = listed.isGone ? asItIsNow(listed) : listed;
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
      status(shownState(activity)),
      !activity.isGone && [readiness(activity), ports(activity)],
      activity.environmentId !== "local" && pill(activity.environmentId),
      h("span.muted.clip", activity.matches?.first ?? ending(activity)),
    ),
    h(".origin", workspaceTag(activity.workspaceId, { withProject: true })),
    time(activity.startedAt),
    h(
      ".actions",
      h("a.button.small", { href: href("activity", id) }, t("activities.log")),
      !activity.isGone && stopButton(activity, stopping),
    ),
  );
}

export const activityRows = (name, activities, stopping = undefined) =>
  steadyList("ul.activities", name, activities, (each) => activityRow(each, stopping));

export function activityBar() {
  const { activities } = overview();
  const failed = failuresSource().data?.activities ?? [];
  const isOpen = preferences.barIsOpen;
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
      (failed.length > 0 || activities.some((each) => each.crashed)) && pill(t("activities.failed"), "bad"),
    ),
    isOpen && activityRows("bar", [...activities, ...failed.slice(0, 3)]),
  );
}

const FILTERS = ["name", "pattern", "since", "before"];
let filters = {};

function filterForm() {
  const apply = () => {
    const given = Object.fromEntries(
      FILTERS.map((name) => [name, typed(`runs ${name}`)?.trim() || undefined]),
    );
    const startOf = (day, later) => day && new Date(new Date(`${day}T00:00`).getTime() + later).toISOString();
    filters = {
      namePart: given.name,
      pattern: given.pattern && literally(given.pattern),
      since: startOf(given.since, 0),
      before: startOf(given.before, 86_400_000),
    };
  };
  const control = (name) =>
    labelled(
      label("filter", name),
      field("input", `runs ${name}`, { type: ["since", "before"].includes(name) ? "date" : "search" }),
    );
  return form(".line.wraps.filters", apply, FILTERS.map(control), submitButton(t("common.search")));
}

function nothingFound() {
  if (Object.values(filters).some(Boolean)) return empty(t("activities.noMatch"));
  return empty(t("activities.none"), t("activities.noneHelp"));
}

export function activitiesView(state) {
  // A run that timed out is `stopped`, and belongs with the failures.
  const wanted = state === "failed" ? { succeeded: false } : { state };
  const isShown = (each) =>
    (state !== "failed" || shownState(each) === "failed") &&
    (each.matches?.count !== 0 || each.matches.incomplete);
  const source = list(
    "activity.search",
    "activities",
    { ...wanted, ...filters },
    filters.pattern ? { every: 30_000 } : {},
  );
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
      filterForm(),
      loaded(source, ({ activities, nextCursor, note }) =>
        activities.some(isShown) || nextCursor
          ? [
              note && h("p.muted", note),
              activities.some(isShown)
                ? h(".card.flush", activityRows("all", activities.filter(isShown)))
                : empty(t("activities.noMatchYet")),
              moreButton(source),
            ]
          : nothingFound(),
      ),
    ),
  ];
}
