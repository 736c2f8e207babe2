// Searching and browsing the catalogue. The search is in the address.

import { here, search } from "./address.js";
import { count, element, empty, note, panel } from "./dom.js";
import { itemPage, tiles } from "./item.js";
import { findItems, itemPicker } from "./pickers.js";

const PAGE = 24;
const MOST_ITEMS = 500;

export const item = {
  title: "Items",
  key: "read",
  refresh: 30,

  controls: (_, open) =>
    itemPicker({
      value: asked().q ?? "",
      choose: (entry) => open(entry.item),
      submit: (q) => location.assign(search("item", { q, unlisted: asked().unlisted })),
    }),

  load: (id, signal, reload) => (id.trim() ? itemPage(id, signal, reload) : browse(signal)),
};

function asked() {
  const { query } = here();
  return Object.fromEntries(["q", "category", "unlisted", "k"].map((name) => [name, query.get(name) || null]));
}

async function browse(signal) {
  const query = asked();
  const { q, category, unlisted } = query;
  const k = Number(query.k) || PAGE;
  const { items, total, categories, corrected } = await findItems({ ...query, k }, signal);
  // A button may be pressed while the answer to a newer search is on its way.
  const changed = (change) => search("item", { ...asked(), k: null, ...change });
  const button = (kind, text, change, properties) =>
    element(kind, { onclick: () => location.assign(changed(change)), ...properties }, text);
  const chip = (text, value) =>
    button("button.chip", text, { category: value }, { ariaPressed: String(value === category) });
  if (category && !categories.some(({ name }) => name === category)) categories.push({ name: category, items: total });
  const chips = categories.map(({ name, items }) => chip([name, element("span", {}, ` ${count(items)}`)], name));
  const onclick = () => location.replace(changed({ k: Math.min(4 * k, MOST_ITEMS) }));
  const more = k < MOST_ITEMS && element("button.link", { onclick }, "Show more");
  return panel(
    [unlisted ? "Hidden items" : "Items", q && ` that match “${q}”`, category && ` in ${category}`],
    [
      q && button("button", "Clear the search", { q: null }),
      button("button", unlisted ? "Show all items" : "Show what is hidden", { unlisted: unlisted ? null : true }),
    ],
    corrected && note("Words with a similar spelling are included."),
    chips.length > 0 && element("div.chips", { role: "group", ariaLabel: "Categories" }, chip("All", null), chips),
    items.length ? tiles(items) : empty(nothing(query)),
    total > items.length && note(`These are the first ${items.length} of ${count(total)}. `, more),
  );
}

function nothing({ q, category, unlisted }) {
  if (q || category) return unlisted ? "No hidden item matches." : "No item matches.";
  return unlisted ? "No item is recalled, hidden or expired." : "There are no items yet. Load a catalogue, or send events.";
}
