// Editing one placement: its draft, and saving, undoing and deleting it.

import { parametersOf } from "./conditions.js";
import { announce, badge, element, note, panel } from "./dom.js";
import { button, problem, writing } from "./forms.js";
import { Preview } from "./preview.js";
import { deletePlacement, faultOf, isInExperiment, lineage, rulesOf, savePlacement } from "./saved.js";
import { Sheet } from "./sheet.js";
import { swap } from "./swap.js";
import { changes, fieldName } from "./words.js";

const differ = (one, other) => JSON.stringify(one) !== JSON.stringify(other);
const changedFields = (from, to) => Object.keys(to).filter((key) => differ(from[key], to[key]));

export class Editor {
  constructor(name, reload, afterDeleting) {
    Object.assign(this, { name, reload, afterDeleting });
    this.preview = new Preview(name, (answer) => this.report(answer));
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
      "An experiment is using this placement, and saving other rules starts it again from nothing. To see its result, or to end it and keep either side, go to ",
      element("a", { href: "#outcomes" }, "Earnings"),
      ".",
    );
    const toPreview = button("See the preview", () => this.preview.node.scrollIntoView(), ".to-preview");
    this.node = element(
      "div.editor",
      {},
      panel(name, [this.state, toPreview], this.warning, this.form, footer),
      this.preview.node,
    );
  }

  get isChanged() {
    return differ(rulesOf(this.saved), this.draft);
  }

  // Takes the placements that the server has now. This one is missing if it has been deleted.
  update(known, columns) {
    const latest = known.get(this.name);
    const isNews = latest?.revision !== this.latest?.revision;
    Object.assign(this, { latest, known, columns });
    this.warning.hidden = !isInExperiment(this.name, known);
    if (isNews && this.saved && this.isChanged) this.showConflict();
    else if (isNews) return this.start(latest);
    this.showPreview();
  }

  start(saved, draft = rulesOf(saved)) {
    Object.assign(this, { saved, draft });
    this.conflict.replaceChildren();
    this.draw();
  }

  draw() {
    this.sheet = new Sheet(this);
    swap(this.form, this.sheet.node);
    this.edited();
  }

  edited() {
    const { isChanged, buttons } = this;
    this.findings = null;
    this.showState();
    // A disabled button would lose the focus, so these are only marked as disabled.
    buttons.save.ariaDisabled = buttons.discard.ariaDisabled = String(!isChanged);
    buttons.undo.hidden = isChanged || !this.saved.previous;
    this.failure.textContent = "";
    this.showPreview();
  }

  showPreview() {
    const { draft, saved, known, columns } = this;
    const others = [draft.base, saved.base, ...saved.variants.map((variant) => variant.placement)];
    const related = others.flatMap((other) => lineage(other, known)).map((other) => known.get(other));
    const conditions = [draft, saved, ...related].flatMap(({ filter, boosts }) => [
      filter,
      ...boosts.map((boost) => boost.where),
    ]);
    const params = [...new Set(conditions.flatMap(parametersOf))];
    this.preview.show({ draft: this.isFinished && draft, columns, params });
  }

  get isFinished() {
    return this.form.checkValidity() && this.draft.boosts.every((boost) => boost.where);
  }

  report(answer) {
    this.findings = this.sheet.showEffects(answer, this.preview.now);
    this.showState();
    return this.sheet.showFault(answer.error);
  }

  // Green says that every rule has been tried on the catalogue, and does something.
  showState() {
    const { hasWarnings, isComplete } = this.findings ?? {};
    const saved = hasWarnings ? badge("Saved, with warnings", "bad") : badge("Saved", isComplete ? "good" : "plain");
    this.state.replaceChildren(this.isChanged ? badge("Unsaved changes", "bad") : saved);
  }

  async save() {
    if (!this.isChanged || !this.form.reportValidity()) return;
    if (!this.isFinished) throw new Error("Not saved. Give each boost a condition, or remove it.");
    await this.sheet.settled();
    await this.preview.settled();
    const { isEmpty, hasWarnings } = this.findings ?? {};
    if (isEmpty && !confirm("No item passes the filter, so the list will be empty. Save anyway?")) return;
    const ends = this.saved.variants.length && !this.draft.variants.length;
    if (ends && !confirm(`This ends the experiment. All users of ${this.name} will get the rules on this page. Save?`))
      return;
    await this.write(this.draft);
    return hasWarnings ? "Saved, with warnings" : "Saved";
  }

  async undo() {
    const { previous } = this.saved;
    if (!confirm(["Undo the last save? The site changes at once.", ...changes(this.saved, previous)].join("\n"))) return;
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
    throw this.sheet.showFault(error) ? new Error(`Not saved. ${faultOf(error).reason}`) : error;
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
    const words = theirs.map(fieldName);
    const text = latest
      ? `Someone else has changed the ${new Intl.ListFormat("en").format(words) || "placement"}. Keep your edits to add them to that version; where you both changed a part, yours replaces theirs. Or discard yours to see it.`
      : "Someone else has deleted this placement. Keep your edits and save to bring it back.";
    this.conflict.replaceChildren(
      element("div.notice", { role: "alert" }, element("span", {}, text), button("Keep my edits", keep)),
    );
  }
}
