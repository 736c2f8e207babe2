// A list, with the reasons for each entry.

import { card } from "./card.js";
import { badge, element, empty, itemLink, panel, term } from "./dom.js";

const SIGNALS = {
  fold_in: ["similar people", "People whose history is like this one chose the item."],
  sgd: ["usual next step", "The item often comes next after the latest ones."],
  covisitation: ["seen together", "Visitors often look at these items in one visit."],
  content: ["description", "The item is new, and is described like others that fit."],
  repeat: ["liked before", "The user has been to this very item before."],
  trend: ["popular now", "Many people have chosen the item lately."],
  age: ["newness", "How long ago the item first appeared."],
  rating: ["predicted rating", "The user is likely to rate the item well."],
  own_items: ["their own items", "How lately and how often the user viewed or bought the item."],
  orders: ["bought together", "The items are often in one order."],
  add_ons: ["added to orders", "People often add the item to an order that they have begun."],
  sales: ["sales", "How well the item sells, and how often people buy it again."],
  catalog: ["category, words and price", "The items share a category, a brand, words or a price."],
  embedding: ["alike in content", "The catalogue's embeddings of the items are close."],
  ignored: ["often ignored", "The user was shown the item many times this week, and did not respond."],
  position: ["its position", "A pinned or explored item takes the score of its place in the list."],
  personal: ["their history", "All that comes from the user's own events."],
  base: ["starting score", "What every item starts with."],
};

const GENERATION =
  "A generation is the model that a refit trains on all histories, usually at night. Lists are better once there is one.";

const signalName = (signal) => SIGNALS[signal]?.[0] ?? signal;
const signed = (part) => `${part < 0 ? "−" : "+"}${Math.abs(part).toFixed(2)}`;

export function listPanel(title, answer, { heading = itemLink, nothing } = {}) {
  const badges = [
    badge(answer.source, "accent"),
    badge(term(answer.generation ? `generation ${answer.generation}` : "no generation yet", GENERATION)),
    answer.degraded && badge("Redis cannot be used: nothing is personal", "bad"),
  ];
  if (!answer.items.length) {
    return panel(title, badges, empty(nothing ?? "There is nothing to list. Send events first."));
  }
  const longest = Math.max(...answer.items.map((entry) => total(gains(entry))));
  const rows = answer.items.map((entry) =>
    element("li", {}, card(entry, heading(entry), entry.reasons?.text), score(entry, longest)),
  );
  return panel(title, badges, element("ol.list", {}, rows), legend(answer.items));
}

const parts = (entry) => Object.entries(entry.reasons?.signals ?? {});
const gains = (entry) => parts(entry).filter(([signal, part]) => signal !== "base" && part > 0);
const total = (pairs) => pairs.reduce((sum, [, part]) => sum + part, 0);

function score(entry, longest) {
  const pieces = gains(entry).map(([signal, part]) => {
    const piece = element(`i.${signal}`);
    piece.style.width = `${(100 * part) / longest}%`;
    return piece;
  });
  const row = (words, part) => element("span.part", {}, words, element("span", {}, signed(part)));
  const rows = parts(entry)
    .filter(([, part]) => Math.abs(part) >= 0.005)
    .map(([signal, part]) => row(signalName(signal), part));
  const causes = entry.reasons?.because.map((cause) => cause.title || cause.item).join(", ");
  const why = [
    rows,
    row(element("strong", {}, "score"), entry.score),
    element("span.because", {}, causes && `Because of ${causes}. `, "A score only orders its own list."),
  ];
  const face = [element("span.bar", {}, pieces), "Why?"];
  return element("div.score", {}, term(face, why));
}

function legend(entries) {
  const signals = [...new Set(entries.flatMap(gains).map(([signal]) => signal))];
  const keys = signals.map((signal) => {
    const meaning = SIGNALS[signal]?.[1] ?? "A further model that this site has turned on.";
    return element("span", {}, element(`i.${signal}`), term(signalName(signal), meaning));
  });
  return keys.length > 0 && element("p.legend", {}, "What raised the score:", keys);
}
