// A workspace's services and jobs: how each is, and starting, stopping and resetting them.

import { act, announce, attempt, complain, confirm } from "../acting.js";
import { call } from "../api.js";
import { h } from "../dom.js";
import { t } from "../i18n.js";
import { SELDOM, query } from "../live.js";
import { href } from "../route.js";
import { actions, button, empty, facts, loaded, pathList, pill, primary, status, time } from "../ui.js";
import { workspaceName } from "../world.js";
import { ending, hasPassed, isLive, readiness, shownState } from "./activities.js";
import { trustNotice } from "./trust.js";

const runs = ({ activity }) => Boolean(activity) && isLive(activity);
const canStart = (service) =>
  Boolean(service.command) && !service.obstacle && (!runs(service) || Boolean(service.activity.crashed));
const isDone = ({ isJob, isOutdated, activity }) => isJob && !isOutdated && activity && hasPassed(activity);
const canRestart = (service) =>
  Boolean(service.command) && !service.obstacle && !service.isJob && runs(service) && !canStart(service);
const namesOf = (services) => services.map((each) => each.name);

const namedLink = ({ name, url }) =>
  url.startsWith("http")
    ? h("a", { href: url, target: "_blank", rel: "noopener noreferrer" }, `${name} · ${url}`)
    : h("code", `${name} · ${url}`);

/** The addresses of the services that are ready. */
export function serviceLinks(workspaceId) {
  const all = query("overview.services", { workspaceId }, SELDOM).data?.services ?? [];
  const ready = all.filter((each) => each.url);
  return ready.length > 0 && facts([t("work.services"), h(".line.wraps.links", ready.map(namedLink))]);
}

/** The named services, and all that need them. With no names, every one. */
function withWhatNeedsThem(all, names) {
  const chosen = new Set(names ?? namesOf(all));
  for (const needed of chosen) for (const each of all) if (each.needs.includes(needed)) chosen.add(each.name);
  return all.filter((each) => chosen.has(each.name));
}

/** What a stop or a reset would reach at this moment. */
async function reach(workspaceId, names) {
  const { services: all } = await call("overview.services", { workspaceId });
  const named = all.filter((each) => names?.includes(each.name) ?? true);
  return {
    stops: namesOf(withWhatNeedsThem(all, names).filter(runs)),
    deletes: [...new Set(named.flatMap((each) => each.data))],
  };
}

/** It does not wait until they are ready: the rows show how that goes, and Stop stays at hand. */
const start = (workspace, names, restart = false) =>
  act("activity.up", { workspaceId: workspace.id, services: names, restart, waitSeconds: 0 }, workspace.root);

const restart = (workspace, names) => start(workspace, names, true);

async function stop(workspace, names) {
  const reached = await reach(workspace.id, names).catch(complain);
  if (!reached) return;
  const others = names ? reached.stops.filter((name) => !names.includes(name)) : [];
  const body = [h("p", t("services.alsoStops")), pathList(others)];
  if (others.length && !(await confirm({ title: names.join(), body, action: t("activities.stop") }))) return;
  await act("activity.down", { workspaceId: workspace.id, services: names, waitSeconds: 0 }, workspace.root);
}

function askToReset(workspace, { stops, deletes }, hasChanged) {
  const body = [
    hasChanged && h(".notice.warn", t("common.changedMeanwhile")),
    h("p", t(deletes.length ? "services.resetWarning" : "services.noData")),
    facts(
      [t("services.deletes"), deletes.length > 0 && pathList(deletes)],
      [t("services.stops"), stops.length > 0 && pathList(stops)],
    ),
  ];
  const action = deletes.length ? t("services.deleteData") : "";
  return confirm({ title: workspaceName(workspace), body, action, isDangerous: true });
}

/** The host resets only what was shown. If it would reach anything else, the person is asked again. */
async function reset(workspace, names, hasChanged = false) {
  const reached = await reach(workspace.id, names).catch(complain);
  if (!reached || !(await askToReset(workspace, reached, hasChanged))) return;
  const args = { workspaceId: workspace.id, services: names, reset: true, expectedReach: reached };
  const { result, isStale } = await attempt("activity.down", args, workspace.root);
  if (isStale) await reset(workspace, names, true);
  if (!result) return;
  const { deleted = [], kept = [] } = result;
  announce(
    deleted.length ? t("services.deleted", { paths: deleted.join(", ") }) : t("services.deletedNothing"),
    ...kept.map((reason) => t("services.kept", { reason })),
  );
}

function state(service) {
  const { activity, isJob } = service;
  if (!activity) return pill(t("services.notStarted"));
  if (isDone(service)) return [status("done"), time(activity.startedAt)];
  if (isJob && hasPassed(activity)) return pill(t("services.runsAgain"));
  // How a stop was carried out is no news to whoever asked for it.
  if (shownState(activity) === "stopped") return status("stopped");
  return [
    status(shownState(activity)),
    readiness(activity),
    activity.exit && h("span.muted", ending(activity)),
  ];
}

const obstacleNotice = ({ message, recovery }) =>
  h(".notice.warn", h("p.text", message), h("p.muted", recovery));

function serviceCard(workspace, service, isBlocked) {
  const { name, activity, command, isJob, needs, data, url, obstacle } = service;
  const control = (text, work) => button(text, () => work(workspace, [name]), { class: "small" });
  return h(
    "section.card.stack",
    { key: name, "aria-label": name },
    h(
      ".line.wraps",
      h("strong", name),
      isJob && pill(t("services.job")),
      state(service),
      h("span.grow"),
      activity && h("a", { href: href("activity", activity.id) }, t("services.log")),
      data.length > 0 && control(t("services.reset"), reset),
      !isBlocked && canStart(service) && control(t(isJob ? "services.run" : "services.start"), start),
      !isBlocked && canRestart(service) && control(t("services.restart"), restart),
      runs(service) && control(t("activities.stop"), stop),
    ),
    facts(
      [t("services.address"), url && namedLink(service)],
      [t("activities.command"), command ? h("code.text.capped", command) : t("services.undeclared")],
      [t("services.needs"), needs.join(", ")],
    ),
    obstacle && obstacleNotice(obstacle),
  );
}

export function services(workspace) {
  if (!workspace) return h("p.loading", t("common.loading"));
  const source = query("overview.services", { workspaceId: workspace.id });
  return loaded(source, ({ services: all, obstacle, isUntrusted }) => {
    if (!all.length && !obstacle)
      return [trustNotice(workspace), empty(t("services.none"), t("services.noneHelp"))];
    const startable = all.filter((each) => each.command && !each.obstacle);
    const isDue = (each) => canStart(each) && !isDone(each);
    const forAll = (text, work, isPossible, props = {}) =>
      button(text, work, { ...(isPossible ? props : {}), "aria-disabled": !isPossible });
    return [
      trustNotice(workspace),
      obstacle && !isUntrusted && obstacleNotice(obstacle),
      actions(
        forAll(
          t("services.resetAll"),
          () => reset(workspace),
          all.some((each) => each.data.length),
        ),
        forAll(t("services.stopAll"), () => stop(workspace), all.some(runs)),
        forAll(
          t("services.startAll"),
          () => start(workspace, namesOf(startable)),
          !obstacle && all.some(isDue),
          primary,
        ),
      ),
      all.map((each) => serviceCard(workspace, each, Boolean(obstacle))),
    ];
  });
}
