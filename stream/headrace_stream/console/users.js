// Recently active users, and one user's list beside their history.

import { about, call, LIST } from "./api.js";
import { card } from "./card.js";
import { ago, badge, code, date, element, empty, itemLink, note, panel, route } from "./dom.js";
import { listPanel } from "./list.js";
import { userPicker } from "./pickers.js";

const FIRST_EVENTS = 10;
const MOST_EVENTS = 500;
const unfolded = new Map(); // By user, how many events are shown, so that Back finds them again.

export const user = {
  title: "Users",
  refresh: 10,

  controls: (id, open) => userPicker({ value: id, choose: open }),

  async load(id, signal, reload) {
    if (!id.trim()) return recentPanel(await call("users", { query: { k: 24 }, signal }));
    // The history goes first: it asks for the key that the list's reasons need too.
    const shown = unfolded.get(id) ?? FIRST_EVENTS;
    const k = Math.min(shown + 1, MOST_EVENTS);
    const { events } = await about("users", id, "/history", { query: { k }, signal });
    const list = await about("users", id, "/recommendations", { query: LIST, signal });
    return element("div.columns.wide-first", {}, listPanel("Their list", list), historyPanel(id, events, shown, reload));
  },
};

const userLink = (id) => element("a", { href: route("user", id) }, element("bdi", {}, id));

function recentPanel({ users, sampled }) {
  const tiles = users.map(({ user, timestamp }) =>
    element("li", {}, element("div.title", {}, userLink(user)), element("div.because", {}, ago(timestamp))),
  );
  const body = tiles.length
    ? element("ul.tiles.narrow", {}, tiles)
    : empty("No user has been active yet. They appear here as their events arrive.");
  return panel("Recently active", null, body, sampled && note("Few users have had events since the store was restored or upgraded, so some of these are from a sample. To see anyone else, enter their id."));
}

function historyPanel(id, events, shown, reload) {
  if (!events.length) {
    const hint = id === id.trim() ? "Ids are case-sensitive." : ["Did you mean ", userLink(id.trim()), ", with no space?"];
    return panel("History", null, empty("No events are stored for ", code(id), ", so they get what is trending. ", hint));
  }
  const onclick = () => {
    unfolded.set(id, shown === FIRST_EVENTS ? 100 : MOST_EVENTS);
    reload();
  };
  const rows = events.slice(0, shown).map(eventRow);
  const hasMore = events.length > shown;
  const end = hasMore || events.length === MOST_EVENTS
    ? [`These are only the newest ${rows.length} events. `, hasMore && element("button.link", { onclick }, "Show older ones")]
    : "That is the whole history.";
  return panel("History", badge("newest first"), element("ul.events", {}, rows), note(end));
}

function eventRow(event) {
  const what = event.value == null ? event.event : `${event.event} · ${Number(event.value.toFixed(2))}`;
  const mark = badge(what, event.event === "purchase" ? "good" : "plain");
  return element("li", {}, card(event, itemLink(event), date(event.timestamp)), mark);
}
