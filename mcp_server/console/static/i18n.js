// Words, numbers and times in the reader's language. What the host and agents wrote is shown as written.

export const LANGUAGES = { en: "English", "zh-CN": "简体中文" };
export let language;
let words;

export async function useLanguage(chosen) {
  const preferred = navigator.languages.find((tag) => /^(en|zh)\b/.test(tag))?.startsWith("zh")
    ? "zh-CN"
    : "en";
  const next = Object.hasOwn(LANGUAGES, chosen) ? chosen : preferred;
  words = await (await fetch(`/static/locales/${next}.json`)).json();
  language = document.documentElement.lang = next;
}

export const number = (value) => value.toLocaleString(language);
export const compact = (value) => value.toLocaleString(language, { notation: "compact" });

/** `t("group.key", {n: 2})`. An entry may be a pair: the form for one, and the form for any other `n`. */
export function t(key, values = {}) {
  const [group, name] = key.split(".");
  const entry = words[group][name];
  const text = Array.isArray(entry) ? entry[values.n === 1 ? 0 : 1] : entry;
  return text.replace(/\{(\w+)\}/g, (_, slot) => values[slot].toLocaleString(language));
}

/** The name of a state or a kind. One that this page has never heard of is shown as it came. */
export const label = (group, value, otherwise = value) => words[group][value] ?? otherwise;

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const UNITS = [
  ["day", 86_400],
  ["hour", 3600],
  ["minute", 60],
];

export function ago(moment) {
  const seconds = (Date.now() - new Date(moment).getTime()) / 1000;
  const [unit, length] = UNITS.find(([, each]) => seconds >= each) ?? [];
  if (!unit) return t("common.justNow");
  return new Intl.RelativeTimeFormat(language, { style: "short" }).format(
    -Math.floor(seconds / length),
    unit,
  );
}

export const dateTime = (moment) => new Date(moment).toLocaleString(language);
