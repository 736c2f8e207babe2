// The list that a user gets from a placement as it is saved, beside their list with the changes.

import { about, LIST } from "./api.js";
import { card } from "./card.js";
import { badge, element, empty, name, note, panel } from "./dom.js";
import { button, field } from "./forms.js";
import { itemPicker, userPicker } from "./pickers.js";
import { milliseconds } from "./rules.js";

const PAUSE_MS = 200;
const UNFINISHED = "The list comes back once the rules are right.";

export const ABSENCES = {
  early: "The pin has not started on this date.",
  ended: "The pin has ended.",
  hidden: "Its item is hidden, or has left the catalogue.",
  expired: "Its item has expired.",
  unpublished: "Its item is not yet available on this date.",
  filtered: "The filter leaves its item out.",
  displaced: "Another pin has its position or its product.",
  lower: `The pin is below the ${LIST.k} items of the preview.`,
  seen: "This user has its item in their history or cart, and this list leaves such items out.",
  disliked: "This user has disliked or returned its item.",
  unmet: "This list holds only a user's own items, and this is not one.",
};

export class Preview {
  user = null;
  cart = [];
  params = new Map(); // By name, its field.
  asking = new AbortController();

  // `report` gets the answer about the changes, and says whether it has shown that answer's error.
  constructor(placement, report) {
    Object.assign(this, { placement, report });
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
    this.time = element("input", { type: "datetime-local" });
    this.storefront = element("input", { autocapitalize: "off", maxLength: 100 });
    this.options = element(
      "div.fields.times",
      { oninput: () => this.show(this.shown) },
      field("On a later date (UTC)", this.time),
      field("In this storefront", this.storefront),
    );
    this.group = element("p.because");
    this.node = panel(
      "Preview",
      null,
      element("div.part-of-form", {}, element("div.row", {}, pickers), this.chosen, this.options, this.group),
      this.lists,
      note("Your site changes only when you save. A live list may also try out a new item. Previews are not counted in Earnings."),
    );
    this.showChosen();
  }

  get now() {
    return Math.max(Date.now(), milliseconds(this.time.value) || 0);
  }

  without = ({ item }) => this.cart.filter((entry) => entry.item !== item);

  choose(user, cart) {
    Object.assign(this, { user, cart });
    this.showChosen();
    this.show(this.shown);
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

  // Has a field for each parameter that the rules read, and remembers what was in the others.
  showParams(names) {
    for (const each of names.filter((each) => !this.params.has(each))) {
      const input = element("input", { autocapitalize: "off", placeholder: "One value, or several with commas" });
      this.params.set(each, field(`Parameter ${each}`, input));
      this.options.append(this.params.get(each));
    }
    for (const [each, box] of this.params) box.hidden = !names.includes(each);
  }

  // `draft` is false while one of its fields is unfinished.
  show(shown) {
    this.shown = shown;
    this.showParams(shown.params);
    this.asking.abort();
    this.asking = new AbortController();
    this.drawing = this.draw(shown, this.asking.signal);
  }

  // Resolves once the latest rules have been reported on.
  async settled() {
    for (let drawing; drawing !== this.drawing; ) await (drawing = this.drawing);
  }

  async draw({ draft, columns }, signal) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    const fields = LIST.fields.filter((each) => columns.includes(each));
    const [before, after] = await Promise.all([
      this.ask({ fields }, signal),
      draft ? this.ask({ fields, rules: draft }, signal) : {},
    ]);
    if (signal.aborted) return;
    const isPlaced = this.report(after);
    const [saved, changed] = [before.list?.items, after.list?.items];
    const place = (items, { item }) => items.findIndex((entry) => entry.item === item);
    const column = (title, { list, absent = [], error }, mark, unfinished) => {
      // The id tells a product's variants apart, since they may share a title.
      const detail = (entry, at) => [saved && changed && mark(entry, at), entry.title && ` ${entry.item}`];
      const row = (entry, at) => element("li", {}, card(entry, name(entry), detail(entry, at)));
      const absence = (pin) => element("p", {}, name(pin), ` is not pinned at ${pin.position}. ${ABSENCES[pin.reason]}`);
      const text = list ? this.whyEmpty() : unfinished ? UNFINISHED : errorInWords(error);
      return element(
        "div",
        {},
        element("h3", {}, title),
        list?.items.length ? element("ol.list", {}, list.items.map(row)) : empty(text),
        element("div.absent", {}, absent.map(absence)),
      );
    };
    const moved = (entry, at) =>
      entry.reasons?.text.startsWith("pinned") ? badge("Pinned", "accent") : movement(place(saved, entry), at);
    const variant = before.list?.variant;
    const isVariant = variant && variant !== this.placement;
    this.group.textContent = variant ? groupInWords(this.user, this.placement, variant) : "";
    this.group.hidden = !variant;
    this.lists.replaceChildren(
      column(
        isVariant ? `As saved, in the group ${variant}` : "As saved",
        before,
        (entry) => place(changed, entry) < 0 && badge("Leaves", "bad"),
      ),
      column(isVariant ? "With the rules on this page" : "With your changes", after, moved, isPlaced || !draft),
    );
  }

  ask(options, signal) {
    const values = (box) => box.lastChild.value.split(",").flatMap((value) => value.trim() || []);
    const body = {
      ...options,
      k: LIST.k,
      explain: true,
      user: this.user,
      items: this.cart.map((entry) => entry.item),
      param: this.shown.params.flatMap((each) => values(this.params.get(each)).map((value) => `${each}:${value}`)),
      storefront: this.storefront.value.trim() || null,
      time: this.time.value ? Math.floor(this.now / 1000) : 0,
    };
    return about("placements", this.placement, "/preview", { body, signal }).catch((error) => ({ error }));
  }

  whyEmpty() {
    return this.cart.length ? "No item passes." : "No item passes, or this kind of list needs a user or an item.";
  }
}

const errorInWords = ({ field, message }) =>
  field === "param" ? message.replace(/^A condition reads param\.(.*); give it.*/, "Fill in the parameter $1 above.") : message;

const groupInWords = (user, placement, variant) =>
  variant === placement
    ? `In the experiment, ${user} gets this placement's own rules.`
    : `In the experiment, ${user} gets the rules of ${variant}.`;

function movement(from, to) {
  if (from < 0) return badge("New", "accent");
  return from !== to && (from > to ? badge(`Up ${from - to}`, "good") : badge(`Down ${to - from}`));
}
