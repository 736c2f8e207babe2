// The server's diagnosis: what is so, and what to do about it.

import { badge, code, element } from "./dom.js";

const MARKS = { good: ["fine", "good"], warning: ["look at this", "warn"], trouble: ["trouble", "bad"] };

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));

export const needsAttention = ({ state }) => state === "trouble" || state === "warning";

export const summary = ({ state, summary }) => element(`p.summary.${MARKS[state]?.[1] ?? "muted"}`, {}, summary);

export function finding({ subject, state, headline, detail, advice, reasons }) {
  return element(
    `div.panel.finding.is-${state}`,
    { role: "group", ariaLabel: subject },
    element("div.row", {}, element("h2", {}, subject), MARKS[state] && badge(...MARKS[state])),
    element("strong", {}, headline),
    element("p.muted", {}, withCode(detail)),
    advice && element("p", {}, element("b", {}, "What to do: "), withCode(advice)),
    reasons.length > 0 &&
      element(
        "details",
        {},
        element("summary", {}, "What the checks found"),
        reasons.map((reason) => element("p.muted", {}, withCode(reason))),
      ),
  );
}
