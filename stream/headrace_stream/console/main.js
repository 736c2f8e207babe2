// Shows the view that the address names, and keeps it fresh.

import { here, route } from "./address.js";
import { expectKey, isRefusal } from "./api.js";
import { ago, announce, element } from "./dom.js";
import { hasLists, refresh, released, swap } from "./swap.js";
import { VIEWS } from "./views.js";

const [age, pause, controls, trouble, result] = ["age", "pause", "controls", "trouble", "result"].map(
  (id) => document.getElementById(id),
);
const scrolls = new Map(); // How far each entry of the browser's history was scrolled.
let view, id, entry, loadedAt, dueAt, held;
let loading = new AbortController();
let paused = false;

async function show() {
  scrolls.set(entry, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  entry = history.state;
  const place = here();
  const name = Object.hasOwn(VIEWS, place.view) ? place.view : Object.keys(VIEWS)[0];
  const open = (next) => (next === id ? load() : location.assign(route(name, next)));
  // Where only the query has changed, the old result stays until the new one comes.
  if (view !== VIEWS[name] || id !== place.id) enter(name, place.id);
  swap(controls, view.controls?.(id, open, load));
  const opened = entry;
  await load();
  if (entry === opened && scrolls.has(entry)) scrollTo(0, scrolls.get(entry));
}

function enter(name, named) {
  [view, id, loadedAt, held] = [VIEWS[name], named, null, false];
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  }
  const heading = document.querySelector("h1");
  heading.textContent = view.title;
  document.title = [id, view.title, "Headrace"].filter(Boolean).join(" · ");
  expectKey(view.key);
  if (document.activeElement.closest("#controls, #trouble, #result")) heading.focus();
  for (const box of [controls, trouble, result]) box.replaceChildren();
  showAge();
}

// A new load aborts the one before, so a slow answer never replaces a newer one.
async function load({ quietly = false } = {}) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  dueAt = Infinity;
  result.ariaBusy = String(!quietly);
  let content, error;
  try {
    content = await view.load(id, signal, load);
  } catch (thrown) {
    error = thrown;
  }
  await released(result);
  if (signal.aborted) return;
  result.ariaBusy = "false";
  result.classList.toggle("stale", Boolean(error));
  // Asking again would bring back the dialog that was just cancelled.
  if (view.refresh && !isRefusal(error)) dueAt = Date.now() + 1000 * view.refresh;
  if (error) return report(error);
  if (trouble.contains(document.activeElement)) result.focus();
  trouble.replaceChildren();
  held = quietly && refresh(result, content, paused);
  if (!quietly) swap(result, content);
  if (!held) loadedAt = Date.now();
  showAge();
  if (!quietly) announce(`${view.title} loaded`);
}

function report({ message }) {
  const text = loadedAt ? `${message} What is shown below is out of date.` : message;
  if (trouble.querySelector("span")?.textContent === text) return;
  const retry = element("button", { onclick: () => load() }, "Try again");
  swap(trouble, element("div.notice", { role: "alert" }, element("span", {}, text), retry));
}

function showAge() {
  const why = held && !paused ? ". What you are using is held still" : "";
  age.textContent = loadedAt ? `Updated ${ago(loadedAt / 1000)}${why}` : "";
  pause.hidden = !view.refresh || !hasLists(result);
}

// A paused page goes on asking, so that it can raise an alarm.
function tick() {
  showAge();
  if (Date.now() >= dueAt && !document.hidden) load({ quietly: true });
}

pause.onclick = () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
  if (!paused) load({ quietly: true });
};
const links = Object.entries(VIEWS).map(([name, { title }]) => element("a", { href: `#${name}` }, title));
document.querySelector("nav").append(...links);
history.scrollRestoration = "manual"; // The browser would scroll before the view has loaded.
addEventListener("hashchange", show);
setInterval(tick, 1000);
show();
