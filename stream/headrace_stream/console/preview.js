// A placement's list as it is saved, beside the list with the changes.

import { call, LIST } from "./api.js";
import { card } from "./card.js";
import { badge, element, empty, name, note, panel } from "./dom.js";
import { button, field } from "./forms.js";
import { itemPicker, userPicker } from "./pickers.js";

const PAUSE_MS = 200;
const UNFINISHED = "The list comes back once the rules are right.";

export class Preview {
  user = null;
  cart = [];
  asking = new AbortController();

  // `showFault` gets the changes' refusal, or nothing, and says whether it has shown it.
  constructor(showFault) {
    this.showFault = showFault;
    this.chosen = element("div.chips", { tabIndex: -1 });
    this.lists = element("div.compared");
    const pickers = [
      userPicker({ label: "As this user", clear: true, choose: (user) => this.choose(user, this.cart) }),
      itemPicker({
        label: "With this item, or a cart of several",
        clear: true,
        choose: (entry) => this.choose(this.user, [...this.without(entry), entry]),
      }),
    ];
    this.params = element("input", {
      placeholder: "store:s3, budget:20",
      autocapitalize: "off",
      oninput: () => this.show(...this.shown),
    });
    const params = field("With these parameters", this.params);
    const top = element("div.part-of-form", {}, element("div.row", {}, pickers), this.chosen, params);
    this.node = panel(
      "Preview",
      null,
      top,
      this.lists,
      note("Your site changes only when you save. Previews are not counted in Earnings."),
    );
    this.showChosen();
  }

  without = ({ item }) => this.cart.filter((entry) => entry.item !== item);

  choose(user, cart) {
    Object.assign(this, { user, cart });
    this.showChosen();
    this.show(...this.shown);
  }

  showChosen() {
    const chip = (content, user, cart) => {
      const remove = () => {
        this.choose(user, cart);
        this.chosen.focus();
      };
      return button(
        [element("span.unseen", {}, "Remove "), content, element("span", { ariaHidden: "true" }, " ×")],
        remove,
        ".chip",
      );
    };
    const who = this.user
      ? chip(element("bdi", {}, this.user), null, this.cart)
      : element("span.because", {}, "A new visitor");
    this.chosen.replaceChildren(
      who,
      ...this.cart.map((entry) => chip(name(entry), this.user, this.without(entry))),
    );
  }

  // `draft` is false while one of its fields is unfinished.
  async show(saved, draft, columns) {
    this.shown = [saved, draft, columns];
    this.asking.abort();
    const { signal } = (this.asking = new AbortController());
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    const fields = LIST.fields.filter((each) => columns.includes(each));
    const [before, after] = await Promise.all(
      [saved, draft].map((rules) => (rules ? this.list(rules, fields, signal) : {})),
    );
    if (signal.aborted) return;
    const isPlaced = this.showFault(after.error);
    const nothing = this.cart.length
      ? "No item passes."
      : "No item passes, or this kind of list needs a user or an item.";
    const column = (title, { items, error }, mark, unfinished) => {
      const row = (entry, at) =>
        element("li", {}, card(entry, name(entry), before.items && after.items && mark(entry, at)));
      const text = items ? nothing : unfinished ? UNFINISHED : error.message;
      return element(
        "div",
        {},
        element("h3", {}, title),
        items?.length ? element("ol.list", {}, items.map(row)) : empty(text),
      );
    };
    const place = ({ items }, { item }) => items.findIndex((entry) => entry.item === item);
    const isPinned = ({ item }, at) => draft.pins.some((pin) => pin.item === item && pin.position === at + 1);
    this.lists.replaceChildren(
      column("As saved", before, (entry) => place(after, entry) < 0 && badge("Leaves", "bad")),
      column(
        "With your changes",
        after,
        (entry, at) => (isPinned(entry, at) ? badge("Pinned", "accent") : movement(place(before, entry), at)),
        isPlaced || !draft,
      ),
    );
  }

  // Each list is a separate request, since the lists of one page never share an item.
  list(rules, fields, signal) {
    const param = this.params.value.split(",").flatMap((pair) => pair.trim() || []);
    const slot = { k: LIST.k, fields, param, rules: { ...rules, variants: [] } };
    const body = { user: this.user, items: this.cart.map((entry) => entry.item), placements: [slot] };
    return call("page", { body, signal }).then(
      ({ lists }) => lists[0],
      (error) => ({ error }),
    );
  }
}

function movement(from, to) {
  if (from < 0) return badge("New", "accent");
  return from !== to && (from > to ? badge(`Up ${from - to}`, "good") : badge(`Down ${to - from}`));
}
