// The fields of a placement and of its rules. Each writes straight into its rule.

import { element } from "./dom.js";
import { field, select } from "./forms.js";

// The three below give null for an empty field, as the API does.
export function choice(label, rule, key, options) {
  const menu = select(options, rule[key] ?? "");
  menu.oninput = () => (rule[key] = menu.value || null);
  return field(label, menu);
}

export function text(label, rule, key, properties) {
  const input = element("input", { value: rule[key] ?? "", autocapitalize: "off", ...properties });
  input.oninput = () => (rule[key] = input.value.trim() || null);
  return field(label, input);
}

// With a `scale` of 100, a share is shown as a percentage.
export function number(label, rule, key, { scale = 1, ...limits }) {
  const value = rule[key] ? Number((rule[key] * scale).toPrecision(12)) : "";
  const input = element("input", { type: "number", required: true, value, ...limits });
  input.oninput = () => (rule[key] = input.value ? input.valueAsNumber / scale : null);
  return field(label, input);
}

export function several(label, rule, key, names) {
  const tick = (name) => {
    const input = element("input", { type: "checkbox", checked: rule[key].includes(name) });
    input.oninput = () => (rule[key] = input.checked ? [...rule[key], name] : rule[key].filter((each) => each !== name));
    return element("label.check", {}, input, name);
  };
  const ticks = element("div.row", {}, [...new Set([...names, ...rule[key]])].map(tick));
  return element("div.field", { role: "group", ariaLabel: label }, element("span", {}, label), ticks);
}

// `off` is what the API gives for no tick, so that a draft compares equal to what is saved.
export function checkbox(label, rule, key, off) {
  const input = element("input", { type: "checkbox", checked: Boolean(rule[key]) });
  input.oninput = () => (rule[key] = input.checked || off);
  return element("label.check", {}, input, label);
}

// A stored time is Unix seconds, or ISO text that is in UTC unless it has an offset.
export function milliseconds(time) {
  if (!isNaN(time)) return 1000 * time;
  const text = time.replace(" ", "T").replace(/(T.*[+-]\d\d)$/, "$1:00");
  return Date.parse(/T[^Z+-]*$/.test(text) ? `${text}Z` : text);
}

// The start and end of a boost or a pin. A time that is not touched is kept as it was written.
export function schedule(rule) {
  const time = (label, key) => {
    const value = rule[key] ? new Date(milliseconds(rule[key])).toJSON()?.slice(0, 16) : "";
    const input = element("input", { type: "datetime-local", value });
    input.oninput = () => (rule[key] = input.value || undefined);
    return field(label, input);
  };
  const times = [time("From (UTC, optional)", "start"), time("Until (UTC, optional)", "end")];
  return element("div.fields.times", {}, times);
}
