// A headless host: test a commit in a worktree of its own, and say what fails and since which commit.
//
//   npm install @modelcontextprotocol/client
//   node triage_bot.ts REPOSITORY COMMIT TEST-COMMAND      (Node 22.18 or later, with `moorage` on PATH)
//
// Run it for each new commit. It prints JSON, and exits 1 if the tests failed. No person need be present.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const FAILURE = String.raw`^(?:FAILED|FAIL:?|not ok) +\S+`;
const [repository, commit, command] = process.argv.slice(2);

const client = new Client({ name: "triage-bot", version: "1" });
await client.connect(
  new StdioClientTransport({
    command: "moorage",
    // The same session key each time, so that the earlier runs are this session's own.
    args: ["serve", "--root", repository, "--session", "triage"],
    env: process.env as Record<string, string>,
  }),
);

async function call(name: string, args: Record<string, unknown>): Promise<any> {
  const result = await client.callTool({ name, arguments: args });
  if (result.isError) throw new Error(JSON.stringify(result.content));
  return result.structuredContent;
}

const workspaceId = (await call("workspace_createWorktree", { ephemeral: true, baseRef: commit })).workspace.id;
let run;
try {
  let result = await call("activity_start", { command, name: "tests", workspaceId, waitSeconds: 45 });
  const activityId = result.activity.id;
  while (result.timedOut) result = await call("activity_wait", { activityId, until: "command" });
  // The tests may have left a daemon.
  run = (await call("activity_stop", { activityId, waitSeconds: 45 })).activity;
} finally {
  const { checkVersion } = await call("workspace_inspectCleanup", { workspaceId });
  await call("workspace_cleanup", { workspaceId, checkVersion, intent: "remove-worktree" });
}

const failures = [];
const log = await call("activity_readLogs", { activityId: run.id, pattern: FAILURE });
for (const failure of new Set<string>(log.text.match(new RegExp(FAILURE, "gm")))) {
  // The newest run whose result differs from the one before it is where this failure began.
  const pattern = `^${failure.replace(/\W/g, "\\$&")}(\\s|$)`;
  const runs = await call("activity_list", { name: "tests", pattern, onlyChanges: true, compact: true, limit: 1000 });
  failures.push({ test: failure.split(" ").at(-1), since: runs.activities[0].source.head });
}
console.log(JSON.stringify({ commit: run.source.head, passed: run.succeeded, failures }));
await client.close();
process.exitCode = run.succeeded ? 0 : 1;
