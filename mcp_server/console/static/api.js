// Calls to the host. The token stays in the address and in this module: no cookie, no storage.

const token = new URLSearchParams(location.search).get("token");

/** `lost` is null, "offline" or "expired"; `heardAt` is when the console last answered. */
export const connection = { lost: null, heardAt: null };

export class Failure extends Error {
  constructor({ code, message = "", recovery = "", sideEffects = [], details = undefined }) {
    super(message);
    Object.assign(this, { code, recovery, sideEffects, blockers: details?.blockers });
  }
}

export async function post(path, body = {}) {
  let response, answer;
  try {
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    // Under no-referrer, some browsers would send `Origin: null`. This policy gives the origin and no more.
    response = await fetch(path, {
      method: "POST",
      headers,
      body: JSON.stringify(body),
      referrerPolicy: "origin",
    });
    answer = await response.json();
  } catch {
    connection.lost = "offline";
    throw new Failure({ code: "OFFLINE" });
  }
  connection.lost = response.status === 401 ? "expired" : null;
  if (connection.lost) throw new Failure({ code: "OFFLINE" });
  connection.heardAt = Date.now();
  if (!response.ok) throw new Failure(answer.error);
  return answer;
}

/** With `root`, the call runs in a passing session of the project there. */
export const call = (operation, args, root) =>
  post(`/api/${operation}${root ? `?${new URLSearchParams({ root })}` : ""}`, args);

/** Follows `nextCursor`, joining the list or the text in `field`, until it is `most` long. It goes on from `known`. */
export async function pages(operation, field, args = {}, most = Infinity, known = undefined) {
  const result = known ? { ...known } : await call(operation, args);
  while (result.nextCursor && result[field].length < most) {
    const more = await call(operation, { ...args, cursor: result.nextCursor });
    result[field] = result[field].concat(more[field]);
    result.nextCursor = more.nextCursor;
  }
  return result;
}
