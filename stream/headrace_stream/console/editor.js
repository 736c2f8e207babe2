// Editing one placement. The draft holds all its fields, so those with no control are saved unchanged.

import { about } from "./api.js";
import { announce, badge, element, name as titleOf, note, panel } from "./dom.js";
import { button, field, problem, select, writing } from "./forms.js";
import { itemPicker } from "./pickers.js";
import { Preview } from "./preview.js";
import { checkbox, condition, number, schedule } from "./rules.js";
import { BASES, BUILT_IN, deletePlacement, faultOf, rulesOf, savePlacement } from "./saved.js";
import { swap } from "./swap.js";

const differ = (one, other) => JSON.stringify(one) !== JSON.stringify(other);
const changedFields = (from, to) => Object.keys(to).filter((key) => differ(from[key], to[key]));

export class Editor {
  constructor(name, reload, afterDeleting) {
    Object.assign(this, { name, reload, afterDeleting });
    this.preview = new Preview((error) => this.showFault(error));
    this.form = element("form", {
      oninput: () => this.edited(),
      onsubmit: (event) => event.preventDefault(),
    });
    [this.state, this.conflict, this.failure] = [element("span"), element("div"), problem()];
    const action = (text, run, kind) =>
      button(
        text,
        writing(this.failure, () => run().catch((error) => this.refused(error))),
        kind,
      );
    this.buttons = {
      save: action("Save", () => this.save(), ".primary"),
      discard: button("Discard", () => this.start(this.latest ?? this.saved)),
      undo: action("Undo last save", () => this.undo()),
      remove: action("Delete", () => this.remove(), ".bad"),
    };
    const footer = element(
      "div.actions",
      {},
      this.conflict,
      this.failure,
      element("div.row", {}, Object.values(this.buttons)),
    );
    this.warning = note(
      "An experiment is using this placement. Saving other rules ends it and starts a new one, from nothing. The filter of the placement that it runs on applies to all its groups.",
    );
    this.node = element(
      "div.editor",
      {},
      panel(name, this.state, this.warning, this.form, footer),
      this.preview.node,
    );
  }

  get isChanged() {
    return differ(rulesOf(this.saved), this.draft);
  }

  // Takes what the server has now, which is nothing if the placement has been deleted.
  update(latest, columns, bases) {
    const isNews = latest?.revision !== this.latest?.revision;
    Object.assign(this, { latest, columns, bases });
    if (isNews && this.saved && this.isChanged) this.showConflict();
    else if (isNews) return this.start(latest);
    this.preview.show(rulesOf(this.saved), this.form.checkValidity() && this.draft, columns);
  }

  start(saved, draft = rulesOf(saved)) {
    Object.assign(this, { saved, draft });
    this.conflict.replaceChildren();
    this.draw();
  }

  draw() {
    const { draft, columns } = this;
    const own = [...new Set([...this.bases, draft.base])].filter((name) => !Object.hasOwn(BUILT_IN, name));
    const base = select([...BASES, ...own.map((name) => [name, `${name}: with all its rules`])], draft.base);
    base.oninput = () => (draft.base = base.value);
    const open = checkbox("Public: visitors' browsers may ask for it", draft, "public", false);
    this.faults = new Map();
    const parts = [
      element("div.part-of-form", {}, field("Kind of list", base), open, this.fault("base")),
      section(
        "Filter",
        "Leave it empty to let every item through.",
        condition("Show only items where", draft, "filter", columns),
        this.fault("filter"),
      ),
      section(
        "Boosts",
        "2 doubles an item's chance, and 0.5 halves it.",
        draft.boosts.map(this.boost, this),
        this.boostAdder(),
      ),
      section(
        "Pins",
        "A pinned item keeps its place while it passes the filter.",
        draft.pins.map(this.pin, this),
        this.pinAdder(),
      ),
    ];
    swap(this.form, element("div", {}, parts));
    this.edited();
  }

  boost(boost, at) {
    const by = number("Multiply by", boost, "by", { min: 1e-6, max: 1e6, step: "any" });
    return this.rule(
      "boosts",
      at,
      `Boost ${at + 1}`,
      condition("Items where", boost, "where", this.columns),
      by,
    );
  }

  pin(pin, at) {
    const title = element("span", {}, titleOf(pin));
    // The id stands in for a title that cannot be had.
    about("items", pin.item, "").then(
      (listing) => title.replaceChildren(titleOf(listing)),
      () => {},
    );
    const position = number("Position", pin, "position", { min: 1, max: 1000 });
    return this.rule("pins", at, title, position, checkbox("Even if the filter leaves it out", pin, "always"));
  }

  rule(kind, at, title, ...fields) {
    const remove = () => {
      this.draft[kind].splice(at, 1);
      this.draw();
    };
    const parts = [
      fields,
      schedule(this.draft[kind][at]),
      this.fault(`${kind}[${at}]`),
      button("Remove", remove, ".small.remove"),
    ];
    return element(`fieldset.${kind}`, {}, element("legend", {}, title), parts);
  }

  boostAdder() {
    return button("Add a boost", () => this.add("boosts", { where: "", by: 2 }), "", {
      disabled: this.draft.boosts.length >= 20,
    });
  }

  pinAdder() {
    const choose = ({ item }) => {
      let position = 1;
      while (this.draft.pins.some((pin) => pin.position === position)) position++;
      this.add("pins", { item, position });
    };
    return itemPicker({ label: "Pin an item", choose, clear: true });
  }

  add(kind, rule) {
    this.draft[kind].push(rule);
    this.draw();
    [...this.form.querySelectorAll(`.${kind}`)].at(-1).querySelector("textarea, input").focus();
  }

  fault(part) {
    return this.faults.set(part, problem()).get(part);
  }

  // Shows a refusal beside the rule that caused it, or none. False if it is about no one rule.
  showFault(error) {
    const { part, reason } = error ? faultOf(error) : {};
    for (const [name, box] of this.faults) {
      const text = name === part ? reason : "";
      if (box.textContent !== text) box.textContent = text;
    }
    return this.faults.has(part);
  }

  edited() {
    const { isChanged, buttons } = this;
    this.state.replaceChildren(isChanged ? badge("Unsaved changes", "bad") : badge("Saved", "good"));
    // A disabled button would lose the focus, so these are only marked as disabled.
    buttons.save.ariaDisabled = buttons.discard.ariaDisabled = String(!isChanged);
    buttons.undo.hidden = isChanged || !this.saved.previous;
    this.failure.textContent = "";
    this.preview.show(rulesOf(this.saved), this.form.checkValidity() && this.draft, this.columns);
  }

  async save() {
    if (!this.isChanged || !this.form.reportValidity()) return;
    await this.write(this.draft);
    return "Saved";
  }

  async undo() {
    const { previous, variants } = this.saved;
    if (
      differ(previous.variants ?? [], variants) &&
      !confirm("This also starts or stops an experiment. Undo?")
    )
      return;
    await this.write(previous);
    return "The last save is undone";
  }

  async write(rules) {
    this.form.inert = true; // What was typed meanwhile would be lost.
    const saved = await savePlacement(this.name, rules, this.saved.revision).finally(
      () => (this.form.inert = false),
    );
    this.start((this.latest = saved));
    this.reload();
  }

  async remove() {
    if (!confirm(`Delete ${this.name}? Pages that still ask for it will get an error in place of a list.`))
      return;
    await deletePlacement(this.name, this.saved.revision);
    this.afterDeleting(this.name, rulesOf(this.saved));
  }

  async refused(error) {
    if (error.cause === 409) {
      await this.reload();
      throw new Error("Nothing was changed, because someone else saved first.");
    }
    if (error.field === "name" && error.message.includes("variants")) {
      throw new Error("An experiment uses this placement. End it under Earnings first.");
    }
    throw this.showFault(error) ? new Error(`Not saved. ${faultOf(error).reason}`) : error;
  }

  showConflict() {
    const { latest, saved } = this;
    const mine = () => changedFields(saved, this.draft);
    const theirs = latest ? changedFields(saved, rulesOf(latest)) : [];
    const keep = () => {
      const edits = Object.fromEntries(mine().map((key) => [key, this.draft[key]]));
      const base = latest ?? { ...saved, revision: 0, previous: null };
      this.start(base, { ...rulesOf(base), ...edits });
      this.buttons.save.focus();
      announce("Check the preview, then save");
    };
    const names = { base: "kind of list", variants: "experiment", public: "public setting" };
    const words = theirs.map((key) => names[key] ?? key);
    const text = latest
      ? `Someone else has changed the ${new Intl.ListFormat("en").format(words) || "placement"}. Keep your edits to add them to that version; where you both changed a part, yours replaces theirs. Or discard yours to see it.`
      : "Someone else has deleted this placement. Keep your edits and save to bring it back.";
    this.conflict.replaceChildren(
      element("div.notice", { role: "alert" }, element("span", {}, text), button("Keep my edits", keep)),
    );
  }
}

function section(title, hint, ...body) {
  const head = element("div", {}, element("h3", {}, title), element("p.because", {}, hint));
  return element("div.part-of-form", {}, head, body);
}
