// Boxes that offer items or users as you type.

import { call } from "./api.js";
import { card } from "./card.js";
import { ago, announce, element, name } from "./dom.js";

const OFFERED = 8;
const PAUSE_MS = 120;
let made = 0;

export const findItems = (query, signal) =>
  call("items", { query: { fields: ["price", "image"], ...query }, signal });

// `choose` gets the item's entry. Text that is no item's id goes to `submit`, if there is one.
export const itemPicker = ({ label = "Find an item", ...options }) =>
  picker({
    label,
    placeholder: "Title, id or category",
    nothing: "No item matches.",
    search: async (q, signal) => (await findItems({ q, k: OFFERED }, signal)).items,
    idOf: (entry) => entry.item,
    show: (entry) => card(entry, name(entry), entry.title && entry.item),
    ...options,
  });

// `choose` gets the user's id. Any id may be entered, since only recent users are offered.
export const userPicker = ({ label = "Find a user", choose, ...options }) =>
  picker({
    label,
    placeholder: "User id",
    nothing: "No recent user matches. Press Enter to use this id.",
    search: async (q, signal) => (await call("users", { query: { q, k: OFFERED }, signal })).users,
    idOf: (entry) => entry.user,
    show: ({ user, timestamp }) => [element("bdi.what", {}, user), element("span.because", {}, ago(timestamp))],
    choose: (entry) => choose(entry.user),
    submit: choose,
    ...options,
  });

function picker({ label, placeholder, nothing, search, idOf, show, choose, submit, value = "", clear }) {
  const id = `picker-${++made}`;
  const input = element("input", { id, value, placeholder, role: "combobox", autocomplete: "off" });
  Object.assign(input, { spellcheck: false, autocapitalize: "off", ariaAutoComplete: "list", maxLength: 500 });
  const list = element("ul", { id: `${id}-choices`, role: "listbox", ariaLabel: "Matches" });
  const hint = element("p");
  // Pressing on a choice must not take the focus from the box, which would close it.
  const choices = element("div.choices", { onmousedown: (event) => event.preventDefault() }, list, hint);
  input.setAttribute("aria-controls", list.id);
  let found = [];
  let active = -1;
  let searching = new AbortController();

  function offer(entries, message = "") {
    found = entries;
    const option = (entry, at) =>
      element("li", { id: `${id}-${at}`, role: "option", onclick: () => take(entry) }, show(entry));
    list.replaceChildren(...entries.map(option));
    hint.textContent = message;
    list.hidden = !entries.length;
    choices.hidden = list.hidden && !message;
    input.ariaExpanded = String(!list.hidden);
    highlight(-1);
  }

  function highlight(at) {
    active = at;
    [...list.children].forEach((option, place) => (option.ariaSelected = String(place === at)));
    if (at < 0) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", list.children[at].id);
    list.children[at].scrollIntoView({ block: "nearest" });
  }

  function close() {
    searching.abort();
    offer([]);
  }

  function take(entry) {
    close();
    input.value = clear ? "" : entry.title || idOf(entry);
    choose(entry);
  }

  // Gives the matches, or nothing if the search failed or was overtaken.
  async function look(pause = 0) {
    searching.abort();
    const { signal } = (searching = new AbortController());
    highlight(-1);
    await new Promise((resolve) => setTimeout(resolve, pause));
    try {
      const entries = await search(input.value.trim(), signal);
      offer(entries, entries.length ? "" : nothing);
      announce(entries.length ? `${entries.length} to choose from` : nothing);
      return entries;
    } catch (error) {
      if (!signal.aborted) offer([], error.message);
    }
  }

  async function enter() {
    if (active >= 0) return take(found[active]);
    const text = input.value.trim();
    const entries = found.length ? found : await look();
    const exact = entries?.find((entry) => idOf(entry) === text);
    if (exact) return take(exact);
    if (!text || searching.signal.aborted) return;
    if (!submit) return entries?.length && highlight(0);
    close();
    submit(text);
  }

  function step(by) {
    if (!found.length) return look();
    const from = by < 0 ? Math.max(active, 0) : active;
    highlight((from + by + found.length) % found.length);
  }

  // Keys wait for the search, or a quick typist would choose among the matches of earlier text.
  let turn = Promise.resolve();
  let searched = null;
  const inTurn = (act) => (turn = turn.then(() => searched).then(act).catch(reportError));
  const keys = { ArrowDown: () => step(1), ArrowUp: () => step(-1), Enter: enter };
  input.onkeydown = (event) => {
    if (event.key === "Escape") close();
    if (!keys[event.key] || event.isComposing) return;
    event.preventDefault();
    inTurn(keys[event.key]);
  };
  input.oninput = () => (searched = look(PAUSE_MS));
  input.onclick = () => (searched = look());
  input.onblur = () => {
    choices.hidden = true;
    turn.then(() => document.activeElement !== input && close());
  };
  close();
  return element("div.picker", {}, element("label", { htmlFor: id }, label), input, choices);
}
