// A placement's rules in words.

import { inWords } from "./conditions.js";

const listed = (parts) => parts.join("; ") || "none";
const during = ({ start, end }) => `${start ? ` from ${start}` : ""}${end ? ` until ${end}` : ""}`;

export const SEEN = { hide: "left out", keep: "allowed", only: "the only ones listed" };

// By field: its name, and its value in words.
const FIELDS = {
  base: ["Kind of list", (base = "for-you") => base],
  filter: ["Filter", (filter) => inWords(filter) || "none"],
  boosts: [
    "Boosts",
    (boosts = []) => listed(boosts.map((boost) => `×${boost.by} where ${inWords(boost.where)}${during(boost)}`)),
  ],
  pins: [
    "Pins",
    (pins = []) =>
      listed(pins.map((pin) => `${pin.item} at ${pin.position}${pin.always ? " always" : ""}${during(pin)}`)),
  ],
  seen: ["Items already seen", (seen) => SEEN[seen] ?? "as usual"],
  window: ["Period of best sellers", (window) => String(window ?? "as usual")],
  per_category: ["Most of one category", (most) => String(most ?? "as usual")],
  fields: ["Details sent", (fields = []) => fields.join(", ") || "none"],
  variants: [
    "Experiment",
    (variants = []) => listed(variants.map(({ placement, share }) => `${percent(share)} get ${placement}`)),
  ],
  public: ["Public", (isPublic) => (isPublic ? "yes" : "no")],
};

export const percent = (share) => `${Number((100 * share).toFixed(1))}%`;

export const fieldName = (key) => FIELDS[key][0].toLowerCase();

const differences = (from, to) =>
  Object.entries(FIELDS)
    .map(([key, [name, said]]) => ({ name, before: said(from[key]), after: said(to[key]) }))
    .filter(({ before, after }) => before !== after);

// A line for each field that the rules set.
export const described = (rules) =>
  differences({ base: "" }, rules).map(({ name, after }) => `${name}: ${after}`);

export const changes = (from, to) =>
  differences(from, to).map(({ name, before, after }) => `${name}: “${before}” becomes “${after}”`);
