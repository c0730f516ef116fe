// A second reporter for node:test. It prints nothing, and writes the lines that report_formats.py reads.
// It travels in NODE_OPTIONS, without its comments and indents, so it needs no file where it runs.
import { appendFileSync } from "node:fs";
import { resolve } from "node:path";

const env = process.env;
const root = env.MOORAGE_REPORT_ROOT;
const isAsked = root && env.MOORAGE_JUNIT && !env.PYTEST_CURRENT_TEST;
const path = `${env.MOORAGE_JUNIT}/${Date.now()}000000-${process.pid}.jsonl`;

// The runs that a test starts are not asked for a report.
delete env.MOORAGE_REPORT_ROOT;
env.NODE_OPTIONS &&= env.NODE_OPTIONS.replace(/ ?--test-reporter\S+/g, "");
env.PYTEST_ADDOPTS &&= env.PYTEST_ADDOPTS.replace(env.MOORAGE_PYTEST_OPTIONS, "");

const relative = (text) => text.replaceAll(`file://${encodeURI(root)}/`, "").replaceAll(`${root}/`, "");

function write(makeLine) {
  try {
    if (isAsked) appendFileSync(path, `${JSON.stringify(makeLine())}\n`);
  } catch {
    // A report that lacks a line must not pass for a whole one.
    isWhole = false;
  }
}

function rowOf(test, hasFailed, names, stderr) {
  const file = test.file?.replace(/^file:\/\/.*/, (url) => decodeURI(url.slice(7))) ?? "";
  const isFile = test.nesting === 0 && resolve(test.name) === file;
  const id = relative(isFile ? file : [file, ...names].join("::"));
  const isSet = (flag) => flag !== undefined && flag !== false;
  if (isSet(test.skip) || isSet(test.todo)) return [id, "skipped", "", true];
  if (!hasFailed) return [id, "passed", "", true];
  const cause = test.details.error?.cause ?? test.details.error;
  let message = `${file}:${test.line}: ${cause?.message ?? cause}`;
  if (isFile) message = stderr || message;
  return [id, "failed", relative(message).slice(0, 20000), !isFile];
}

let isWhole = true;
write(() => ({ moorage: "node", sameTests: [] }));

export default async function* (events) {
  const names = [];
  const stderr = {};
  for await (const { type, data } of events) {
    if (type === "test:start") names.splice(data.nesting, Infinity, data.name);
    if (type === "test:stderr") stderr[resolve(data.file ?? "")] = (stderr[resolve(data.file ?? "")] ?? "") + data.message;
    if (type !== "test:pass" && type !== "test:fail") continue;
    const hasFailed = type === "test:fail";
    const hasOwnFault = hasFailed && data.details?.error?.failureType !== "subtestsFailed";
    if (data.details?.type === "suite" && !hasOwnFault && !data.skip) continue;
    write(() => rowOf(data, hasFailed, [...names.slice(0, data.nesting), data.name], stderr[data.file]));
  }
  write(() => ({ whole: isWhole }));
}
