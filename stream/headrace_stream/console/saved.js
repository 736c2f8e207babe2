// The site's placements, as the API keeps them.

import { call } from "./api.js";

export const BUILT_IN = {
  "for-you": "what a user should like next",
  "next-purchase": "what they will buy next",
  "buy-again": "what they are due to buy again",
  "bought-together": "what completes a cart",
  similar: "items like this one",
  trending: "what is popular now",
  bestsellers: "the most bought",
  latest: "the newest items",
  "recently-viewed": "their own items",
};

export const BASES = Object.entries(BUILT_IN).map(([name, gives]) => [name, `${name}: ${gives}`]);

const path = (name) => `placements/${encodeURIComponent(name)}`;

export async function readPlacements(signal) {
  const { placements, columns } = await call("placements", { signal });
  return { placements: new Map(Object.entries(placements)), columns };
}

export const rulesOf = ({ revision, previous, ...rules }) => structuredClone(rules);

// The placement, its base, that one's base and so on, for as long as they are the site's own.
export const lineage = (name, placements) =>
  placements.has(name) ? [name, ...lineage(placements.get(name).base, placements)] : [];

// Whether `heir` is that placement, or inherits its rules.
export const follows = (heir, name, placements) => lineage(heir, placements).includes(name);

export const isInExperiment = (name, placements) =>
  [...placements].some(([owner, { variants }]) =>
    variants.some(({ placement }) => [owner, placement].some((each) => follows(each, name, placements))),
  );

// Both fail with the status 409 unless the placement still has that revision; 0 is for a new one.
export const savePlacement = (name, rules, revision) =>
  call(path(name), { method: "PUT", body: { ...rules, revision } });

export const deletePlacement = (name, revision) =>
  call(path(name), { method: "DELETE", query: { revision } });

// Which part of a placement a refusal is about, such as `pins[0]`, and the reason alone.
export function faultOf({ message }) {
  const [, placement, part, reason] = message.match(/^Placement '(.*?)': (\w+(?:\[\d+\])?): (.*)/s) ?? [];
  return { placement, part, reason: reason ? reason[0].toUpperCase() + reason.slice(1) : message };
}
