// The fields of a placement's filter, boosts and pins. Each writes straight into its rule.

import { badge, element } from "./dom.js";
import { button, field, plain, select } from "./forms.js";

const quoted = (text, mark = "'") => mark + text.replaceAll(mark, mark + mark) + mark;
const isNumber = (value) => /^-?(0|[1-9]\d*)(\.\d+)?$/.test(value);
// An id is text, even one of digits.
const literal = (column, value) =>
  isNumber(value) && !["item", "group"].includes(column) ? value : quoted(value);

const TESTS = {
  is: (column, value) => `${column} = ${literal(column, value)}`,
  "is not": (column, value) => `(${column} IS NULL OR ${column} != ${literal(column, value)})`,
  "is below": (column, value) => `${column} < ${literal(column, value)}`,
  "is above": (column, value) => `${column} > ${literal(column, value)}`,
  contains: (column, value) => `contains(lower(${column}), ${quoted(value.toLowerCase())})`,
};

// A condition's text, with a form that writes one for people who know no SQL.
export function condition(label, rule, key, columns) {
  const text = element("textarea", { value: rule[key] ?? "", rows: 1, spellcheck: false });
  text.oninput = () => (rule[key] = text.value.trim());
  const column = select(plain(columns), "category");
  const test = select(plain(Object.keys(TESTS)));
  const value = element("input", { autocomplete: "off" });
  const add = () => {
    if (!value.value.trim()) return value.focus();
    const name = /^[a-z_]\w*$/i.test(column.value) ? column.value : quoted(column.value, '"');
    const before = /\bor\b/i.test(text.value) ? `(${text.value.trim()})` : text.value.trim();
    const clause = TESTS[test.value](name, value.value.trim());
    text.value = before ? `${before} AND ${clause}` : clause;
    value.value = "";
    text.dispatchEvent(new Event("input", { bubbles: true }));
  };
  value.onkeydown = (event) => {
    if (event.key === "Enter") add();
  };
  const parts = [field("Column", column), field("Test", test), field("Value", value)];
  const builder = element(
    "details",
    { open: !text.value },
    element("summary", {}, "Choose from the catalogue's columns"),
    element("div.fields", {}, parts, button("Add", add)),
  );
  builder.dataset.key = label;
  return [field(label, text), builder];
}

export function number(label, rule, key, limits) {
  const input = element("input", { type: "number", required: true, value: rule[key], ...limits });
  input.oninput = () => (rule[key] = input.valueAsNumber);
  return field(label, input);
}

// `off` is what the API gives for no tick, so that a draft compares equal to what is saved.
export function checkbox(label, rule, key, off) {
  const input = element("input", { type: "checkbox", checked: Boolean(rule[key]) });
  input.oninput = () => (rule[key] = input.checked || off);
  return element("label.check", {}, input, label);
}

// A stored time is Unix seconds, or ISO text that is in UTC unless it has an offset.
function milliseconds(time) {
  if (!isNaN(time)) return 1000 * time;
  const text = time.replace(" ", "T").replace(/(T.*[+-]\d\d)$/, "$1:00");
  return Date.parse(/T[^Z+-]*$/.test(text) ? `${text}Z` : text);
}

// The start and end of a boost or a pin. A time that is not touched is kept as it was written.
export function schedule(rule) {
  const state = element("span");
  const showState = () => {
    const ended = rule.end && milliseconds(rule.end) <= Date.now();
    const waits = rule.start && milliseconds(rule.start) > Date.now();
    const text = ended ? "Ended" : waits && "Not started";
    state.replaceChildren(badge(`${text}, so not in the preview`));
    state.hidden = !text;
  };
  const time = (label, key) => {
    const value = rule[key] ? new Date(milliseconds(rule[key])).toJSON()?.slice(0, 16) : "";
    const input = element("input", { type: "datetime-local", value });
    input.oninput = () => {
      rule[key] = input.value || undefined;
      showState();
    };
    return field(label, input);
  };
  showState();
  const times = [time("From (UTC, optional)", "start"), time("Until (UTC, optional)", "end")];
  return [element("div.fields.times", {}, times), state];
}
