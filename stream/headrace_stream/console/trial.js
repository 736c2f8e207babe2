// A visit that exists only in the address: each list is asked for by its items, with no user.

import { here, search } from "./address.js";
import { call, LIST } from "./api.js";
import { card } from "./card.js";
import { announce, badge, element, empty, name, note, panel } from "./dom.js";
import { listPanel } from "./list.js";
import { findItems, itemPicker } from "./pickers.js";
import { swap } from "./swap.js";

let visit = []; // The entries of the items that the address names.
let listed = null;

export const trial = {
  title: "Trial visit",
  key: "read",

  controls: (_, __, reload) =>
    itemPicker({ label: "Add an item to the visit", clear: true, choose: (entry) => add(entry, reload) }),

  async load(_, signal, reload) {
    const items = [...new Set(here().query.getAll("item"))];
    const entries = await Promise.all(items.map((id) => entryOf(id, signal)));
    signal.throwIfAborted();
    visit = entries;
    const list = await (items.length
      ? call("recommendations", { body: { items, ...LIST }, signal })
      : call("trending", { query: LIST, signal }));
    const before = items.length ? listed : null;
    listed = new Set(list.items.map(({ item }) => item));
    const heading = (entry) => [
      element("button.link", { onclick: () => add(entry, reload) }, name(entry)),
      before && !before.has(entry.item) && badge("new", "good"),
    ];
    const visitBox = element("div", { id: "visit", tabIndex: -1 }, visitPanel(reload));
    return element("div.columns.wide-first", {}, listPanel("Their list", list, { heading }), visitBox);
  },
};

async function entryOf(id, signal) {
  const isIt = ({ item }) => item === id;
  return visit.find(isIt) ?? (await findItems({ q: id, k: 1 }, signal)).items.find(isIt) ?? { item: id };
}

function add(entry, reload) {
  if (visit.some(({ item }) => item === entry.item)) return;
  announce(`Added ${entry.title || entry.item}`);
  change([...visit, entry], reload);
}

// The visit is drawn at once, and does not wait for its list.
function change(entries, reload) {
  visit = entries;
  history.replaceState(history.state, "", search("trial", { item: visit.map(({ item }) => item) }));
  const visitBox = document.getElementById("visit");
  if (visitBox) swap(visitBox, visitPanel(reload));
  reload();
}

function visitPanel(reload) {
  const promise = note("Nothing is stored, and the model does not learn from these clicks.");
  if (!visit.length) {
    const hint = empty("You are a new visitor. Click on an item in the list, and watch it change.");
    return panel("This visit", null, hint, promise);
  }
  const rows = visit.map((entry) => {
    const onclick = () => change(visit.filter((other) => other !== entry), reload);
    const ariaLabel = `Remove ${entry.title || entry.item}`;
    return element("li", {}, card(entry), element("button.quiet", { onclick, ariaLabel }, "×"));
  });
  const reset = element("button", { onclick: () => change([], reload) }, "Start again");
  return panel("This visit", reset, element("ul.events", {}, rows), promise);
}
