// A list, with the reasons for each entry.

import { badge, element, empty, itemLink, panel } from "./dom.js";

const SIGNALS = {
  fold_in: "taste",
  sgd: "sequence",
  covisitation: "seen together",
  content: "description",
  repeat: "liked before",
  trend: "trend",
  rating: "predicted rating",
  own_items: "their own items",
  orders: "bought together",
  sales: "sales",
  catalog: "category, words and price",
};

const signalName = (signal) => SIGNALS[signal] ?? signal;
const signed = (part) => `${part < 0 ? "−" : "+"}${Math.abs(part).toFixed(2)}`;

export function listPanel(title, answer, { heading = itemLink, nothing } = {}) {
  const badges = [
    badge(answer.source, "accent"),
    badge(answer.generation ? `generation ${answer.generation}` : "no generation yet"),
    answer.degraded && badge("degraded: Redis is down", "bad"),
  ];
  if (!answer.items.length) {
    return panel(title, badges, empty(nothing ?? "There is nothing to list. Send events first."));
  }
  const longest = Math.max(...answer.items.map((entry) => total(gains(entry))));
  const rows = answer.items.map((entry) =>
    element(
      "li",
      {},
      element("div.what", {}, element("div.title", {}, heading(entry)), reason(entry)),
      bar(entry, longest),
    ),
  );
  return panel(title, badges, element("ol.list", {}, rows), legend(answer.items));
}

const parts = (entry) => Object.entries(entry.reasons?.signals ?? {});
const gains = (entry) => parts(entry).filter(([signal, part]) => signal !== "base" && part > 0);
const total = (pairs) => pairs.reduce((sum, [, part]) => sum + part, 0);

function reason({ reasons }) {
  if (!reasons?.text) return null;
  const causes = reasons.because.map((cause) => cause.title || cause.item).join(", ");
  return element("div.because", { title: causes && `because of ${causes}` }, reasons.text);
}

function bar(entry, longest) {
  const pieces = gains(entry).map(([signal, part]) => {
    const piece = element(`i.${signal}`);
    piece.style.width = `${(100 * part) / longest}%`;
    return piece;
  });
  const text = parts(entry).map(([signal, part]) => `${signalName(signal)} ${signed(part)}`);
  const title = [`score ${signed(entry.score)}`, ...text].join(", ");
  return element("span.bar", { title, role: "img", ariaLabel: title }, pieces);
}

function legend(entries) {
  const signals = [...new Set(entries.flatMap(gains).map(([signal]) => signal))];
  const keys = signals.map((signal) =>
    element("span", {}, element(`i.${signal}`), signalName(signal)),
  );
  return keys.length > 0 && element("p.legend", {}, "What raised the score:", keys);
}
