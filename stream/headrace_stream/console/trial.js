// A visit that exists only in this page: each list is asked for by its items, with no user.

import * as api from "./api.js";
import { badge, columns, element, empty, itemLink, lookup, name, note, panel } from "./dom.js";
import { listPanel } from "./list.js";

let clicked = [];
let listed = null;

export const trial = {
  controls: (_, open) =>
    lookup("Item id", "Add to the visit", "", (item) => {
      clicked.push({ item });
      open("");
    }),

  async load(_, signal, reload) {
    const change = (items) => {
      clicked = items;
      reload();
    };
    const visit = [...clicked];
    const items = visit.map(({ item }) => item);
    const list = await (items.length ? api.visit(items, signal) : api.trending(signal)).catch(
      (error) => {
        // An id that the API refuses would otherwise spoil every later list.
        if (error.cause === 400 || error.cause === 422) clicked = visit.slice(0, -1);
        throw error;
      },
    );
    const before = items.length ? listed : null;
    listed = new Set(list.items.map(({ item }) => item));
    const heading = (entry) => [
      element("button.link", { onclick: () => change([...visit, entry]) }, name(entry)),
      before && !before.has(entry.item) && badge("new", "good"),
    ];
    return columns(visitPanel(visit, change), listPanel("Their list", list, { heading }));
  },
};

function visitPanel(visit, change) {
  const promise = note("Nothing is stored, and the model does not learn from these clicks.");
  if (!visit.length) {
    const hint = empty("You are a new visitor. Click on an item in the list, and watch it change.");
    return panel("This visit", null, hint, promise);
  }
  const rows = visit.map((entry, place) => {
    const onclick = () => change(visit.toSpliced(place, 1));
    const ariaLabel = `Remove ${entry.title || entry.item}`;
    const remove = element("button.quiet", { onclick, ariaLabel }, "×");
    return element("li", {}, element("div.what", {}, itemLink(entry)), remove);
  });
  const reset = element("button", { onclick: () => change([]) }, "Start again");
  return panel("This visit", reset, element("ul.events", {}, rows), promise);
}
