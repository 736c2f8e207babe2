// Calls to the API, and asking for its key.

let key = "";
let asking = null;

const LIST = { k: 10, explain: true, track: false };

export const status = (signal) => call("status", signal);
export const trending = (signal) => call(`trending?${new URLSearchParams(LIST)}`, signal);
export const visit = (items, signal) => call("recommendations", signal, { items, ...LIST });
export const history = (user, signal) => call(about("users", user, "/history"), signal);
export const similar = (item, signal) => call(about("items", item, "/similar", LIST), signal);

export const recommendations = (user, signal) =>
  call(about("users", user, "/recommendations", LIST), signal);

export const listing = (item, signal) =>
  call(about("items", item, ""), signal).catch((error) => {
    if (error.cause !== 404) throw error;
  });

// The id goes in the query, since a browser folds the ids . and .. out of a path.
const about = (kind, id, route, options) =>
  `${kind}/-${route}?${new URLSearchParams({ id, ...options })}`;

async function call(path, signal, body) {
  for (;;) {
    const sent = key;
    const response = await send(path, signal, body);
    const answer = await response.json().catch(() => null);
    signal.throwIfAborted();
    if (response.ok && answer) return answer;
    const message = answer?.error?.message ?? `The server answered with status ${response.status}.`;
    const refused = response.status === 401 || response.status === 403;
    if (!refused || (sent === key && !(await askForKey(message)))) {
      throw new Error(message, { cause: response.status });
    }
  }
}

async function send(path, signal, body) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }) };
  if (body) headers["Content-Type"] = "application/json";
  const request = { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) };
  try {
    return await fetch(`v1/${path}`, { ...request, signal, cache: "no-store" });
  } catch {
    throw new Error("The server does not answer. Check that headrace serve is running.");
  }
}

// Calls that are refused together share one dialog.
function askForKey(reason) {
  asking ??= new Promise((resolve) => {
    const dialog = document.querySelector("dialog");
    const input = document.getElementById("key");
    document.getElementById("key-reason").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) key = input.value.trim();
      input.value = "";
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}
