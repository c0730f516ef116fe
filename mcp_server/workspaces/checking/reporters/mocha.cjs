// Mocha takes one reporter. This is its default one, and also writes the lines that report_formats.py reads.
const { appendFileSync, realpathSync } = require("fs");
const { createRequire } = require("module");

const { Spec } = createRequire(realpathSync(process.argv[1]))("mocha").reporters;
const root = process.env.MOORAGE_REPORT_ROOT;
const path = `${process.env.MOORAGE_JUNIT}/${Date.now()}000000-${process.pid}.jsonl`;
// The runs that a test starts are not asked for a report.
delete process.env.MOORAGE_REPORT_ROOT;
delete process.env.MOORAGE_MOCHA_REPORTER;

const relative = (text) => text.split(`${root}/`).join("");
let isWhole = true;

function write(makeLine) {
  try {
    if (root) appendFileSync(path, `${JSON.stringify(makeLine())}\n`);
  } catch (error) {
    isWhole = false;
  }
}

function rowOf(test, result, error) {
  const id = relative([test.file, ...test.titlePath()].filter(Boolean).join("::"));
  const message = error ? relative(String(error.stack || error.message)).slice(0, 20000) : "";
  // A hook that fails keeps its tests from running, so they are unknown.
  return [id, result, message, test.type !== "hook"];
}

module.exports = class extends Spec {
  constructor(runner, options) {
    super(runner, options);
    write(() => ({ moorage: "mocha", sameTests: [] }));
    runner.on("pass", (test) => write(() => rowOf(test, "passed")));
    runner.on("pending", (test) => write(() => rowOf(test, "skipped")));
    runner.on("fail", (test, error) => write(() => rowOf(test, "failed", error)));
    runner.once("end", () => write(() => ({ whole: isWhole })));
  }
};
