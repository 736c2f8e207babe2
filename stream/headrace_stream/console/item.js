// One item: its record, its variants, its recall, and the items that go with it.

import { search } from "./address.js";
import { about, call, LIST, unlessMissing } from "./api.js";
import { card, picture } from "./card.js";
import { badge, code, columns, date, element, empty, itemLink, name, note, panel } from "./dom.js";
import { button, problem, writing } from "./forms.js";
import { listPanel } from "./list.js";
import { findItems } from "./pickers.js";

// Why an item is in no list: the badge, and the cause in words.
const UNLISTED = {
  recalled: ["recalled", "it is recalled"],
  hidden: ["hidden", "the catalogue hides it"],
  removed: ["not in the catalogue", "it was removed from the catalogue while it was hidden"],
  embargoed: ["not yet available", "it is not yet available"],
  expired: ["expired", "it has expired"],
};

const marks = ({ unlisted = [] }) => unlisted.map((reason) => badge(UNLISTED[reason][0], "bad"));
const isRecalled = ({ unlisted }) => unlisted?.includes("recalled");
const labelled = (entry, heading = itemLink(entry)) => card(entry, [heading, marks(entry)], entry.title && entry.item);

export const tiles = (items) => element("ul.tiles", {}, items.map((entry) => element("li", {}, labelled(entry))));

export async function itemPage(id, signal, reload) {
  const product = await about("items", id, "/variants", { query: { fields: LIST.fields }, signal }).catch(unlessMissing);
  if (!product) return unknownPanel(id, (await findItems({ q: id, k: 10 }, signal)).items);
  const [listing, together, similar] = await Promise.all([
    about("items", id, "", { signal }).catch(unlessMissing),
    call("recommendations", { body: { items: [id], placement: "bought-together", ...LIST }, signal }),
    about("items", id, "/similar", { query: LIST, signal }),
  ]);
  const { items } = product;
  const own = items.find(({ item }) => item === id);
  // Where nothing is known, a list falls back on what is trending, which says nothing of this item.
  const related = (title, list, nothing) =>
    listPanel(title, list.source === "trending" ? { ...list, items: [] } : list, { nothing });
  const stack = (...panels) => element("div.stack", {}, panels);
  return columns(
    stack(recordPanel(id, own, listing), recallPanel(id, items, reload), (!own || items.length > 1) && variantsPanel(id, items)),
    stack(
      related("Bought together", together, "Nothing is known to be bought with this item yet."),
      related("Similar items", similar, "Nothing is known to be like this item yet."),
    ),
  );
}

function unknownPanel(id, items) {
  const text = empty("No item has the id ", code(id), ".", items.length > 0 && " These match it:");
  return panel("Unknown item", null, text, items.length > 0 && tiles(items));
}

function recordPanel(id, own, listing) {
  const title = name(own ?? { item: id });
  if (!own) return panel(title, null, empty("This is the name of a group of variants."));
  if (!listing) return panel(title, marks(own), empty("The catalogue has no record of this item."));
  const categories = (listing.categories ?? []).map((category, at) => [
    at > 0 && ", ",
    element("a", { href: search("item", { category }) }, category),
  ]);
  const facts = [
    ["id", id],
    ["categories", categories.length > 0 && categories],
    ["group", listing.group],
    ["available from", listing.available_from && date(listing.available_from)],
    ["expires", listing.expires && date(listing.expires)],
    ...Object.entries(listing.attributes ?? {}).map(([name, value]) => [name, [value].flat().join(", ")]),
  ];
  const rows = facts
    .filter(([, value]) => value)
    .map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  const image = picture(listing);
  image?.classList.add("large");
  return panel(title, marks(own), image, element("dl", {}, rows));
}

function recallPanel(id, items, reload) {
  const [recalled, failure] = [items.some(isRecalled), problem()];
  const change = writing(failure, async () => {
    await about("items", id, "/recall", { method: recalled ? "DELETE" : "PUT" });
    await reload();
    return recalled ? "The recall is lifted" : "Recalled";
  });
  const what = items.length > 1 ? "this product, with all its variants," : "this item";
  const text = recalled
    ? `A recall keeps ${what} out of every list, until it is lifted here.`
    : `A recall takes ${what} out of every list within about a minute.`;
  return panel(
    recalled ? "Recalled" : "Recall",
    button(recalled ? "Lift the recall" : "Take out of all lists", change),
    note(text, " No catalogue feed can undo it.", failure),
    staysOut(items, recalled),
  );
}

// Lifting a recall changes nothing else, so this says what is out of lists with or without one.
function staysOut(items, recalled) {
  const sentences = items.flatMap(({ item, unlisted = [] }) => {
    // A recall of an item that has no record gives it one that is marked as removed.
    const causes = unlisted.filter((reason) => reason !== "recalled" && !(recalled && reason === "removed"));
    const why = causes.map((reason) => UNLISTED[reason][1]).join(", and ");
    return why ? [[code(item), recalled ? " will stay out of lists, since " : " is in no list, since ", why, ". "]] : [];
  });
  return sentences.length > 0 && note(sentences);
}

function variantsPanel(id, items) {
  const row = (entry) => element("li", {}, labelled(entry, entry.item === id ? name(entry) : undefined));
  return panel("Variants", null, element("ul.events", {}, items.map(row)));
}
