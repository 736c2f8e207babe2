// The views of one user and of one item.

import * as api from "./api.js";
import { badge, columns, date, element, empty, itemLink, lookup, panel } from "./dom.js";
import { listPanel } from "./list.js";

export const user = {
  controls: (id, open) => lookup("User id", "Look up", id, open),

  async load(id, signal) {
    if (!id) return empty("Enter a user's id to see their history beside their list.");
    // The history goes first: it asks for the key that the list's reasons need too.
    const { events } = await api.history(id, signal);
    const list = await api.recommendations(id, signal);
    const past = events.length
      ? element("ul.events", {}, events.map(eventRow))
      : empty("No events are stored for this user, so they get what is trending.");
    return columns(panel("History", badge("newest first"), past), listPanel("Their list", list));
  },
};

function eventRow(event) {
  const when = element("div.because", {}, date(event.timestamp));
  const what = element("div.what", {}, itemLink(event), when);
  return element("li", {}, what, badge(event.event, event.event === "purchase" ? "good" : "plain"));
}

export const item = {
  controls: (id, open) => lookup("Item id", "Look up", id, open),

  async load(id, signal) {
    if (!id) return listPanel("Trending now", await api.trending(signal));
    const options = { nothing: "Nothing is known to be like this item." };
    const [listing, list] = await Promise.all([api.listing(id, signal), api.similar(id, signal)]);
    return columns(listingPanel(id, listing), listPanel("Similar items", list, options));
  },
};

function listingPanel(id, listing) {
  const title = element("bdi", {}, listing?.title || id);
  if (!listing) return panel(title, null, empty("The catalogue has no entry for this item."));
  const facts = [
    ["id", id],
    ["categories", listing.categories],
    ["group", listing.group],
    ["expires", listing.expires && date(listing.expires)],
    ...Object.entries(listing.attributes ?? {}),
  ];
  const rows = facts
    .map(([term, value]) => [term, [value].flat().join(", ")])
    .filter(([, text]) => text)
    .map(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return panel(title, listing.hidden && badge("hidden", "bad"), element("dl", {}, rows));
}
