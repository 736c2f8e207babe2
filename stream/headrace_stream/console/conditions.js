// Between a condition's text and its clauses: { column, test, values }, with the `text` that says it.
// What fits no test has only its text, and is kept as it was written.

const MOST_VALUES = 30; // A longer list is easier to edit as text.

// In a form, {c} is the column, {v} one value, {vs} several, {t} lower-case text, {n} a bare number
// and {p} a parameter's name. A test's second form is for several values.
export const TESTS = {
  "is one of": ["{c} = {v}", "{c} IN ({vs})"],
  "is none of": ["({c} IS NULL OR {c} != {v})", "({c} IS NULL OR {c} NOT IN ({vs}))"],
  "is below": ["{c} < {v}"],
  "is at most": ["{c} <= {v}"],
  "is above": ["{c} > {v}"],
  "is at least": ["{c} >= {v}"],
  contains: ["contains(lower({c}), {t})"],
  "does not contain": ["({c} IS NULL OR NOT contains(lower({c}), {t}))"],
  "is fewer days ago than": ["{c} > now() - INTERVAL '{n} days'"],
  "has a value": ["{c} IS NOT NULL"],
  "has no value": ["{c} IS NULL"],
  "matches the page's item": ["{c} = item.{c}"],
  "differs from the page's item": ["{c} != item.{c}"],
  "is below the page's item": ["{c} < item.{c}"],
  "is above the page's item": ["{c} > item.{c}"],
  "is not in the cart": ["{c} NOT IN cart.{c}"],
  "matches the parameter": ["{c} = param.{p}"],
  "is below the parameter": ["{c} < param.{p}"],
};

export const takesSeveral = (test) => TESTS[test].length > 1;
export const takesValue = (test) => /\{[vtnp]\}/.test(TESTS[test][0]);

const NUMBER = String.raw`-?(?:0|[1-9]\d*)(?:\.\d+)?`;
const TEXT = `'(?:[^']|'')*'`;
const NAME = String.raw`[a-z_]\w*|"(?:[^"]|"")+"`;
const VALUE = `(?:${NUMBER}|${TEXT})`;
const RESERVED = /^(and|or|not|in|is|null|true|false|i?like|between|current_\w+)$/i;

const quoted = (text, mark = "'") => mark + text.replaceAll(mark, mark + mark) + mark;
const unquoted = (text) => (/^['"]/.test(text) ? text.slice(1, -1).replaceAll(text[0] + text[0], text[0]) : text);
const named = (name) => (/^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : quoted(name, '"'));

// Empty while the clause lacks its value.
export function written({ column, test, values }) {
  if (takesValue(test) && !values.length) return "";
  // An id is text, even one of digits.
  const isNumber = (value) => RegExp(`^${NUMBER}$`).test(value) && !["item", "group"].includes(column);
  const literals = values.map((value) => (isNumber(value) ? value : quoted(value)));
  const [first = ""] = values;
  const parts = {
    c: named(column),
    v: literals[0],
    vs: literals.join(", "),
    t: quoted(first.toLowerCase()),
    n: quoted(first).slice(1, -1),
    p: named(first),
  };
  return TESTS[test].at(values.length > 1 ? -1 : 0).replace(/\{(\w+)\}/g, (_, part) => parts[part]);
}

const PARTS = { v: VALUE, vs: String.raw`${VALUE}(?:\s*,\s*${VALUE})*`, t: TEXT, n: NUMBER, p: NAME };

function patternOf(form) {
  const source = form
    .replace(/[().]/g, "\\$&")
    .replace(/ ?([<>!]?=|[<>]) ?/g, "\\s*$1\\s*")
    .replaceAll(" ", "\\s+")
    .replace("{c}", `(?<column>${NAME})`)
    .replaceAll("{c}", "\\k<column>")
    .replace(/\{(\w+)\}/, (_, part) => `(?<values>${PARTS[part]})`);
  return RegExp(`^${source}$`, "i");
}

const PATTERNS = Object.entries(TESTS).flatMap(([test, forms]) => forms.map((form) => [test, patternOf(form)]));

function clauseOf(text) {
  for (const [test, pattern] of PATTERNS) {
    const found = text.match(pattern)?.groups;
    if (!found || RESERVED.test(found.column)) continue;
    const values = (found.values?.match(RegExp(`${VALUE}|${NAME}`, "gi")) ?? []).map(unquoted);
    // Lower-case text never contains a capital, so that clause does not mean what its test says.
    const misleads = TESTS[test][0].includes("{t}") && values[0] !== values[0].toLowerCase();
    if (!misleads && values.length <= MOST_VALUES && values.every(Boolean))
      return { text, column: unquoted(found.column), test, values };
  }
  return { text };
}

// The words and brackets that are outside all quotes and other brackets.
function outermost(text) {
  let depth = 0;
  return [...text.matchAll(RegExp(`${TEXT}|${NAME}|[()]`, "gi"))]
    .map(({ 0: token, index }) => ({ word: token.toUpperCase(), index }))
    .filter(({ word }) => (word === "(" ? depth++ : word === ")" ? --depth : depth) === 0);
}

// A comment could hide an AND, or swallow what is added after it.
const hasComment = (text) => /--|\/\*/.test(text.replace(RegExp(`${TEXT}|${NAME}`, "gi"), ""));
const hasOr = (text) => outermost(text).some(({ word }) => word === "OR");

export function clausesOf(text = "") {
  if (!text.trim()) return [];
  if (hasOr(text) || hasComment(text)) return [{ text }];
  const words = outermost(text).filter(({ word }) => ["AND", "BETWEEN"].includes(word));
  const cuts = words.filter(({ word }, at) => word === "AND" && words[at - 1]?.word !== "BETWEEN");
  const starts = [0, ...cuts.map(({ index }) => index + "AND".length)];
  return starts.flatMap((start, at) => {
    const term = text.slice(start, cuts[at]?.index).trim();
    // Inheritance and experiments join filters as (a) AND (b).
    const isEnclosed = /^\(.*\)$/s.test(term) && outermost(term).length === 2;
    return isEnclosed && !hasOr(term.slice(1, -1)) ? clausesOf(term.slice(1, -1)) : clauseOf(term);
  });
}

export function joined(clauses) {
  const texts = clauses.map(({ text }) => text).filter(Boolean);
  const enclosed = (text) => (hasComment(text) ? `(${text}\n)` : hasOr(text) ? `(${text})` : text);
  return texts.length > 1 ? texts.map(enclosed).join(" AND ") : texts.join("");
}

export function inWords(condition) {
  const said = ({ text, column, test, values }) => {
    if (!test) return text;
    const verb = values.length > 1 ? test : test.replace(" one of", "").replace("none of", "not");
    return `${column} ${verb} ${values.join(", ")}`.trim();
  };
  return clausesOf(condition).map(said).join(" and ");
}

export const parametersOf = (condition) =>
  [...condition.matchAll(RegExp(String.raw`${TEXT}|\bparam\.(${NAME})`, "gi"))].flatMap(([, name]) =>
    name ? unquoted(name) : [],
  );
