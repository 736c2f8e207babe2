// Calls to the API, and asking for its key.

import { parameters } from "./address.js";

const TIMEOUT_SECONDS = 12; // Longer than the server waits for Kafka, so that it can say so.
const KEYS = { read: "the read key or the write key", write: "the write key" };

let key = "";
let working = "";
let expected = "write";
let asking = null;

// A list to look at: it has reasons, and is counted nowhere.
export const LIST = { k: 10, explain: true, track: false, fields: ["price", "image"] };

export const expectKey = (kind = "write") => (expected = kind);

export const isRefusal = (error) => error?.field === "Authorization";

// For a `catch`: nothing, in place of a 404.
export function unlessMissing(error) {
  if (error.cause !== 404) throw error;
}

// The id goes in the query, since a browser folds the ids . and .. out of a path.
export const about = (kind, id, route, { query, ...options } = {}) =>
  call(`${kind}/-${route}`, { query: { id, ...query }, ...options });

// An error has a sentence as its `message`, the status as its `cause`, and the `field` at fault.
export async function call(path, options = {}) {
  for (;;) {
    const sent = key;
    const [status, answer] = await send(path, options);
    const { message = `the server answered with status ${status}`, field } = answer?.error ?? {};
    const error = Object.assign(new Error(sentence(message), { cause: status }), { field });
    const isNew = sent !== working;
    if (status !== 401 && (!isRefusal(error) || !working)) working = sent;
    if (status < 300 && answer) return answer;
    if (!isRefusal(error) || (sent === key && !(await askForKey(status, isNew)))) {
      if (isRefusal(error)) error.message = needs(status);
      throw error;
    }
  }
}

const sentence = (text) => text.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()).replace(/(?<![.?])$/, ".");

async function send(path, { query = {}, body, method = body ? "POST" : "GET", signal }) {
  const url = `v1/${path}${parameters(query)}`;
  const headers = { ...(key && { Authorization: `Bearer ${key}` }) };
  if (body) headers["Content-Type"] = "application/json";
  const timeout = AbortSignal.timeout(1000 * TIMEOUT_SECONDS);
  const either = AbortSignal.any([timeout, signal ?? timeout]);
  try {
    const request = { method, headers, body: JSON.stringify(body), cache: "no-store" };
    const response = await fetch(url, { ...request, signal: either });
    const answer = await response.json().catch(() => null);
    either.throwIfAborted();
    return [response.status, answer];
  } catch {
    signal?.throwIfAborted();
    const how = timeout.aborted ? `did not answer in ${TIMEOUT_SECONDS} seconds` : "does not answer";
    throw new Error(`The server ${how}. Check that headrace serve is running.`);
  }
}

const needs = (status) => `This view needs ${KEYS[status === 403 ? "write" : expected]}.`;

// Calls that are refused together share one dialog. Cancelling it goes back to the key that worked.
function askForKey(status, isNew) {
  asking ??= new Promise((resolve) => {
    const dialog = document.getElementById("key-dialog");
    const input = document.getElementById("key");
    const refusal = status === 401 ? "That key was not accepted" : "That key does not open this view";
    document.getElementById("key-title").textContent = isNew ? refusal : "Enter a key";
    document.getElementById("key-reason").textContent = `${needs(status)} Whoever runs Headrace has it.`;
    dialog.returnValue = "";
    dialog.onclose = () => {
      key = dialog.returnValue ? input.value.trim() : working;
      input.value = "";
      asking = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return asking;
}
