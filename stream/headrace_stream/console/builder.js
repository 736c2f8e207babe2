// A form for one condition, for people who know no SQL. Whatever is typed is in the rule at once.

import { about } from "./api.js";
import { clausesOf, joined, takesSeveral, takesValue, TESTS, written } from "./conditions.js";
import { code, count, element } from "./dom.js";
import { button, field, plain, say, select } from "./forms.js";

const PAUSE_MS = 120;
const items = (number) => `${count(number)} item${number === 1 ? "" : "s"}`;
let made = 0;

export class Builder {
  lookups = new Set();

  // A `required` condition always has a clause to fill in.
  constructor(label, rule, key, columns, required = false) {
    Object.assign(this, { rule, key, required });
    this.columns = columns.filter((name) => name !== "categories"); // It is `category` again.
    this.rows = element("div.clauses");
    this.reach = element("p.because.reach", { role: "status" });
    this.text = element("textarea", { value: rule[key], rows: 1, spellcheck: false });
    this.text.oninput = () => {
      rule[key] = this.text.value.trim();
      this.read();
    };
    this.adder = button("Add a condition", () => this.add(), ".small");
    const asText = element("details", {}, element("summary", {}, "Edit as SQL"), field(label, this.text));
    asText.dataset.key = label;
    this.node = element("div.builder", {}, this.rows, element("div.row", {}, this.adder, this.reach), asText);
    this.read();
  }

  // Resolves once each value that was typed has the catalogue's spelling.
  settled = () => Promise.all(this.lookups);

  read() {
    this.clauses = clausesOf(this.rule[this.key]);
    this.draw();
  }

  blank = () => ({ text: "", column: "category", test: "is one of", values: [] });

  draw() {
    if (this.required && !this.clauses.length) this.clauses.push(this.blank());
    this.remarks = new Map(this.clauses.map((clause) => [clause, element("p.problem.remark")]));
    this.rows.replaceChildren(...this.clauses.map(this.row, this));
  }

  write() {
    this.text.value = this.rule[this.key] = joined(this.clauses);
    this.node.dispatchEvent(new Event("input", { bubbles: true }));
  }

  change(clause, parts) {
    clause.text = written(Object.assign(clause, parts));
    this.write();
  }

  add() {
    this.clauses.push(this.blank());
    this.draw();
    this.rows.lastChild.querySelector("select").focus();
  }

  remove(clause) {
    this.clauses = this.clauses.filter((other) => other !== clause);
    this.draw();
    this.write();
    this.adder.focus();
  }

  row(clause, at) {
    const remove = button("×", () => this.remove(clause), ".quiet", { ariaLabel: "Remove this condition" });
    const parts = clause.test ? this.fields(clause) : element("p", {}, "Written by hand: ", code(clause.text));
    const properties = { role: "group", ariaLabel: `Condition ${at + 1}` };
    return element("div.clause", properties, parts, remove, this.remarks.get(clause));
  }

  fields(clause) {
    const column = select(plain([...new Set([...this.columns, clause.column])]), clause.column);
    const test = select(plain(Object.keys(TESTS)), clause.test);
    const values = element("div.values");
    const drawValues = (isEdited) => {
      const shown = takesSeveral(clause.test) ? [...clause.values, ""] : [clause.values[0] ?? ""];
      values.replaceChildren(...shown.map((value, at) => this.value(clause, values, value, at, isEdited)));
      values.hidden = !takesValue(clause.test);
    };
    column.oninput = test.oninput = () => {
      this.change(clause, { column: column.value, test: test.value });
      drawValues(true);
    };
    drawValues(false);
    return element("div.fields", {}, field("Column", column), field("Test", test), values);
  }

  // One box of a clause's values. A test that takes several always ends with an empty one.
  // Only a value that is being edited is given the catalogue's spelling.
  value(clause, boxes, value, at, isEdited) {
    const choices = element("datalist", { id: `values-${++made}` });
    const ariaLabel = at ? "Or this value" : "Value";
    const input = element("input", { value, ariaLabel, placeholder: at ? "or…" : "Value", autocomplete: "off" });
    input.setAttribute("list", choices.id);
    const unknown = element("span.problem");
    let asking = new AbortController();
    let spelling;

    const take = () => {
      input.dataset.value = spelling ?? input.value.trim();
      const values = [...boxes.querySelectorAll("input")].map((each) => each.dataset.value).filter(Boolean);
      this.change(clause, { values: [...new Set(values)] });
    };
    const respell = () => spelling && (input.value = spelling);
    const look = async (respells) => {
      asking.abort();
      const { signal } = (asking = new AbortController());
      await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
      const q = input.value.trim();
      const { values } = await about("columns", clause.column, "", { query: { q }, signal });
      if (!input.isConnected) return;
      choices.replaceChildren(...values.map(([value, held]) => element("option", { value, label: items(held) })));
      const names = values.map(([name]) => name);
      const isKnown = !q || names.some((name) => name === q || Number(name) === Number(q));
      const alike = !isKnown && names.find((name) => name.toLowerCase() === q.toLowerCase());
      const hint = alike ? `The catalogue spells it ${alike}.` : `No item has this ${clause.column}.`;
      say(unknown, isKnown || (alike && respells) ? "" : hint);
      if (!alike || !respells) return;
      spelling = alike;
      if (document.activeElement !== input) respell();
      take();
    };
    const suggest = (respells) => {
      if (!takesSeveral(clause.test)) return;
      // The preview reports a server that does not answer, and a column that is unknown.
      const lookup = look(respells).catch(() => {});
      this.lookups.add(lookup);
      lookup.then(() => this.lookups.delete(lookup));
    };

    const box = element("div", {}, input, choices, unknown);
    input.dataset.value = value;
    input.onblur = respell;
    input.onfocus = () => input.value || suggest(false);
    input.oninput = () => {
      spelling = undefined;
      take();
      suggest(true);
      if (takesSeveral(clause.test) && !box.nextSibling) box.after(this.value(clause, boxes, "", at + 1));
    };
    if (value) suggest(isEdited);
    return box;
  }

  get hasUnknownValue() {
    return this.rows.querySelector(".values .problem:not(:empty)") !== null;
  }

  // Shows how many items pass, and marks the clauses at fault. Gives whether there are any.
  showReach(reach) {
    say(this.reach, reach ? `${count(reach.passing)} of ${items(reach.among)} pass` : "");
    const clauses = this.clauses.filter(({ text }) => text);
    const isByClause = reach?.without.length === clauses.length;
    let isAtFault = this.hasUnknownValue;
    for (const [clause, box] of this.remarks) {
      const without = isByClause ? reach.without[clauses.indexOf(clause)] : undefined;
      const text = reach && clauses.length > 1 ? remark(reach.passing, without) : "";
      const twin = text && !reach.passing && clauses.find((other) => other !== clause && areRivals(other, clause));
      if (box.firstChild?.textContent !== text) box.replaceChildren(...(text ? [text] : []));
      if (twin && !box.firstElementChild) box.append(button("Allow either value", () => this.merge(clause, twin), ".link"));
      isAtFault ||= Boolean(text);
    }
    return isAtFault;
  }

  merge(one, other) {
    const [first, second] = this.clauses.filter((clause) => [one, other].includes(clause));
    this.change(first, { values: [...new Set([...first.values, ...second.values])] });
    this.remove(second);
  }
}

const areRivals = (one, other) => one.column === other.column && [one, other].every(({ test }) => test === "is one of");

function remark(passing, without) {
  if (passing) return without === passing ? "The same items pass without this condition." : "";
  return without ? `Without this condition, ${items(without)} would pass. ` : "";
}
