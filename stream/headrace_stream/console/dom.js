// Building the page. A string always becomes a text node, so no id or title is read as markup.

import { route } from "./address.js";

export { route };

export function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const name = (entry) => element("bdi", {}, entry.title || entry.item);

export const itemLink = (entry) => element("a", { href: route("item", entry.item) }, name(entry));

export const code = (text) => element("code", {}, text);

export const badge = (text, tone = "plain") => element(`span.badge.${tone}`, {}, text);

export const empty = (...text) => element("p.empty", {}, text);

export const note = (...text) => element("p.note", {}, text);

export const columns = (...panels) => element("div.columns", {}, panels);

export function panel(title, extras, ...body) {
  const head = element("div.head", {}, element("h2", {}, title), extras);
  return element("section.panel", {}, head, body);
}

// On a phone each row becomes a block, with its cells under their headings.
export function table(headings, rows) {
  const titles = headings.map((heading) => element("th", { scope: "col" }, heading));
  const cell = (content, at) => {
    const node = element("td", {}, element("span", {}, content));
    node.dataset.heading = titles[at].textContent;
    return node;
  };
  const head = element("thead", {}, element("tr", {}, titles));
  const body = element("tbody", {}, rows.map((cells) => element("tr", {}, cells.map(cell))));
  return element("table", {}, head, body);
}

// A word that shows its meaning when it is pressed.
export function term(word, meaning) {
  const tip = element("span.tip", { popover: "auto", role: "note" }, meaning);
  return element("span", {}, element("button.term", { type: "button", popoverTargetElement: tip }, word), tip);
}

export function announce(text) {
  document.getElementById("announcer").textContent = text;
}

const UNITS = { year: 31557600, day: 86400, hour: 3600, minute: 60, second: 1 };

export function ago(seconds) {
  const passed = Date.now() / 1000 - seconds;
  if (Math.abs(passed) < 5) return "just now";
  const [unit, length] = Object.entries(UNITS).find(([, length]) => Math.abs(passed) >= length);
  return new Intl.RelativeTimeFormat("en").format(-Math.trunc(passed / length), unit);
}

export const count = (number) => number.toLocaleString("en");

export const money = (amount, currency = "") =>
  `${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${currency}`.trim();

export function date(seconds) {
  const time = new Date(seconds * 1000);
  return isNaN(time) ? "" : `${time.toISOString().slice(0, 16).replace("T", " ")} UTC`;
}
