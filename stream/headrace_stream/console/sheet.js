// The form of an editor's draft: every field of a placement, with what is wrong beside each rule.

import { about } from "./api.js";
import { Builder } from "./builder.js";
import { element, name as titleOf, route } from "./dom.js";
import { button, lines, plain, problem, say } from "./forms.js";
import { itemPicker } from "./pickers.js";
import { ABSENCES } from "./preview.js";
import { checkbox, choice, milliseconds, number, schedule, several, text } from "./rules.js";
import { BASES, BUILT_IN, faultOf, follows, lineage } from "./saved.js";
import { described, SEEN } from "./words.js";

const MOST = { boosts: 20, variants: 10 };
// The other reasons hold only for one user, for a while, or for the preview's length.
const IDLE_PINS = ["ended", "hidden", "expired", "filtered", "displaced"];

export class Sheet {
  // All three are by the name that the API gives a part, such as `boosts[0]`.
  faults = new Map();
  remarks = new Map();
  builders = new Map();

  constructor(editor) {
    const { draft } = editor;
    Object.assign(this, { editor, draft });
    const parts = [
      this.base(),
      section(
        "Filter",
        "An item must meet all the conditions. With none, every item passes.",
        this.condition("filter", "Show only items where", draft, "filter"),
        this.messages("filter"),
      ),
      section(
        "Boosts",
        "2 doubles an item's chance, and 0.5 halves it.",
        draft.boosts.map(this.boost, this),
        this.adder("Add a boost", "boosts", { where: "", by: 2 }),
      ),
      section(
        "Pins",
        "A pinned item keeps its place while it passes the filter.",
        draft.pins.map(this.pin, this),
        itemPicker({ label: "Pin an item", choose: (entry) => this.addPin(entry), clear: true }),
      ),
      this.settings(),
    ];
    this.node = element("div", {}, parts);
  }

  settled = () => Promise.all([...this.builders.values()].map((builder) => builder.settled()));

  base() {
    const { draft } = this;
    const { name, known } = this.editor;
    const own = [...known.keys()].filter((other) => !follows(other, name, known));
    const options = [...BASES, ...own.map((other) => [other, `${other}: with all its rules`])];
    const inherited = element("div.because.inherited");
    const showInherited = () => {
      const rules = (other) => [
        element("div", {}, "From ", element("a.opens", { href: route("placements", other) }, other)),
        lines(described({ ...known.get(other), variants: [], public: false })),
      ];
      inherited.replaceChildren(...lineage(draft.base, known).flatMap(rules).flat());
      inherited.hidden = !inherited.firstChild;
    };
    showInherited();
    const menu = choice("Kind of list", draft, "base", options);
    return element("div.part-of-form", { oninput: showInherited }, menu, inherited, this.messages("base"));
  }

  settings() {
    const { draft } = this;
    const seen = [["", "treated as usual"], ...Object.entries(SEEN)];
    const limits = [
      number("Most items of one category", draft, "per_category", { min: 1, required: false }),
      text("Period of best sellers", draft, "window", { placeholder: "Such as 7d or 24h" }),
    ];
    const parts = [
      checkbox("Public: visitors' browsers may ask for it", draft, "public", false),
      choice("Items that the user has seen are", draft, "seen", seen),
      element("div.fields", {}, limits),
      several("Details that your site gets with each item", draft, "fields", this.editor.columns),
      this.messages("fields"),
    ];
    const rival = { placement: "trending", share: 0.1 };
    return [
      section("Settings", "An empty field leaves the usual setting.", parts),
      section(
        "Experiment",
        "Some users get another placement instead. The rest get the rules on this page.",
        draft.variants.map(this.variant, this),
        this.adder("Add a variant", "variants", rival),
        this.messages("variants"),
      ),
    ];
  }

  condition(part, label, rule, key) {
    const builder = new Builder(label, rule, key, this.editor.columns, part !== "filter");
    this.builders.set(part, builder);
    return builder.node;
  }

  boost(boost, at) {
    const where = this.condition(`boosts[${at}]`, `Boost ${at + 1} applies to items where`, boost, "where");
    const by = number("Multiply by", boost, "by", { min: 1e-6, max: 1e6, step: "any" });
    return this.rule("boosts", at, `Boost ${at + 1}`, where, by, schedule(boost));
  }

  pin(pin, at) {
    const title = element("span", {}, titleOf(pin));
    // The id stands in for a title that cannot be had.
    about("items", pin.item, "").then(
      (listing) => title.replaceChildren(titleOf(listing)),
      () => {},
    );
    const position = number("Position", pin, "position", { min: 1, max: 1000 });
    const always = checkbox("Even if the filter leaves it out", pin, "always");
    return this.rule("pins", at, title, position, always, schedule(pin));
  }

  variant(variant, at) {
    const { name, known } = this.editor;
    const others = [...known.keys(), ...Object.keys(BUILT_IN)].filter((other) => other !== name);
    const parts = [
      choice("Try instead", variant, "placement", plain(others)),
      number("For this % of users", variant, "share", { scale: 100, min: 1e-6, max: 100, step: "any" }),
    ];
    return this.rule("variants", at, `Variant ${at + 1}`, element("div.fields", {}, parts));
  }

  rule(kind, at, title, ...fields) {
    const remove = () => {
      this.draft[kind].splice(at, 1);
      this.editor.draw();
    };
    const parts = [fields, this.messages(`${kind}[${at}]`), button("Remove", remove, ".small.remove")];
    return element(`fieldset.${kind}`, {}, element("legend", {}, title), parts);
  }

  adder(label, kind, rule) {
    return button(label, () => this.add(kind, rule), "", { disabled: this.draft[kind].length >= MOST[kind] });
  }

  addPin({ item }) {
    let position = 1;
    while (this.draft.pins.some((pin) => pin.position === position)) position++;
    this.add("pins", { item, position });
  }

  add(kind, rule) {
    this.draft[kind].push(rule);
    this.editor.draw();
    [...this.editor.form.querySelectorAll(`.${kind}`)].at(-1).querySelector("select, input").focus();
  }

  messages(part) {
    this.faults.set(part, problem());
    this.remarks.set(part, element("p.problem.remark", { role: "status" }));
    return [this.faults.get(part), this.remarks.get(part)];
  }

  // Shows a refusal beside the rule that caused it, or none. False if it is about no one rule.
  showFault(error) {
    const { placement, part, reason } = error ? faultOf(error) : {};
    const isOwn = placement === this.editor.name;
    for (const [name, box] of this.faults) say(box, isOwn && name === part ? reason : "");
    return isOwn && this.faults.has(part);
  }

  // Takes a preview's answer, which has no list if it failed, and says what it found.
  showEffects({ list, filter, boosts = [], absent = [] }, now) {
    const { draft } = this;
    const reaches = new Map([["filter", filter], ...boosts.map((reach, at) => [`boosts[${at}]`, reach])]);
    const warnings = new Map([
      ["filter", filterWarning(filter)],
      ...draft.boosts.map((boost, at) => [`boosts[${at}]`, boostWarning(boost, boosts[at], now)]),
      ...draft.pins.map((pin, at) => [`pins[${at}]`, pinWarning(pin, absent)]),
    ]);
    for (const [part, box] of this.remarks) say(box, warnings.get(part) || "");
    const faulty = [...this.builders].filter(([part, builder]) => builder.showReach(reaches.get(part)));
    return {
      isEmpty: filter?.passing === 0,
      isComplete: Boolean(list && (filter || !draft.filter) && boosts.every(Boolean)),
      hasWarnings: faulty.length > 0 || [...warnings.values()].some(Boolean),
    };
  }
}

function filterWarning(reach) {
  if (reach?.passing === 0) return "No item passes, so the list is empty.";
  return reach && reach.passing === reach.among && "Every item passes, so this filter does nothing for now.";
}

function boostWarning({ by, end }, reach, now) {
  if (end && milliseconds(end) <= now) return "This boost has ended.";
  if (by === 1) return "Multiplying by 1 does nothing.";
  if (reach?.passing === 0) return "No item that passes the filter gets this boost.";
  return reach && reach.passing === reach.among && "Every item gets this boost, so none moves.";
}

function pinWarning({ item, position }, absent) {
  const { reason } = absent.find((pin) => pin.item === item && pin.position === position) ?? {};
  return IDLE_PINS.includes(reason) && ABSENCES[reason];
}

function section(title, hint, ...body) {
  const head = element("div", {}, element("h3", {}, title), element("p.because", {}, hint));
  return element("div.part-of-form", { role: "group", ariaLabel: title }, head, body);
}
