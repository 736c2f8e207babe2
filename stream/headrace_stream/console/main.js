// Shows the view that the address names: #VIEW or #VIEW/ID.

import { element, route } from "./dom.js";
import { generations } from "./generations.js";
import { item, user } from "./lookups.js";
import { outcomes } from "./outcomes.js";
import { trial } from "./trial.js";

const VIEWS = new Map(Object.entries({ trial, user, item, generations, outcomes }));

const controls = document.getElementById("controls");
const result = document.getElementById("result");
const announcer = document.getElementById("announcer");
let loading = new AbortController();

function place() {
  const [view, id = ""] = location.hash.slice(1).split("/");
  try {
    return VIEWS.has(view) ? [view, decodeURIComponent(id)] : ["trial", ""];
  } catch {
    return [view, id];
  }
}

function show() {
  const [view, id] = place();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  }
  const open = (next) => (next === id ? show() : location.assign(route(view, next)));
  const typing = controls.contains(document.activeElement);
  controls.replaceChildren(VIEWS.get(view).controls?.(id, open) ?? "");
  if (typing) controls.querySelector("input")?.focus();
  load();
}

// A new load aborts the one before, so a slow answer never replaces a newer one.
async function load() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const [view, id] = place();
  result.ariaBusy = "true";
  announcer.textContent = "Loading";
  const content = await VIEWS.get(view).load(id, signal, load).catch(failure);
  if (signal.aborted) return;
  const focused = result.contains(document.activeElement);
  result.replaceChildren(element("div.stack", {}, content));
  result.ariaBusy = "false";
  announcer.textContent = "Loaded";
  const first = result.querySelector(".list :is(a, button)") ?? result;
  if (focused) first.focus({ preventScroll: true });
}

function failure(error) {
  const retry = element("button", { onclick: load }, "Try again");
  return element("div.notice", { role: "alert" }, element("span", {}, error.message), retry);
}

addEventListener("hashchange", show);
show();
