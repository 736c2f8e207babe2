// What is serving, how each generation compared, and what has happened.

import { call } from "./api.js";
import { badge, count, date, element, note, panel, table, term } from "./dom.js";
import { finding, needsAttention } from "./finding.js";

const RIVALS = ["the generation before", "trending"];
const SUBJECTS = ["Model", "Refit"];
const TONES = { better: "good", worse: "bad" };
const GENERATION = "The model that one refit made. A refit learns afresh from all events, usually every night.";
const NDCG = "A score for how high a list put the item that the user chose next: 1 for first place, 0.5 for third, 0 if it was not among the first ten.";

export const generations = {
  title: "Generations",
  refresh: 60, // The status reads every kept generation, to find damage.

  async load(_, signal) {
    const status = await call("status", { signal });
    const own = status.findings.filter((each) => SUBJECTS.includes(each.subject));
    // Without those two, the first finding says why: the store is empty, lost or out of order.
    const shown = own.length ? own : status.findings.filter(needsAttention).slice(0, 1);
    return [
      element("div.findings.wide", {}, shown.map(finding)),
      status.generations.length > 0 && kept(status),
      status.changes.length > 0 && changes(status),
    ];
  },
};

function kept(status) {
  const headings = ["Generation", "Made", "Events", ...RIVALS.map((rival) => `Against ${rival}`)];
  const rows = status.generations.map(({ number, created, events, gate }) => [
    [
      String(number),
      number === status.serving && badge("serving", "accent"),
      number in status.damaged && badge("damaged", "bad"),
      gate.faults.length > 0 && badge("forced", "bad"),
    ],
    date(created),
    count(events),
    ...RIVALS.map((rival) => {
      const found = status.judgements[number].filter((each) => each.rival === rival);
      if (found.length) return found.map(judgement);
      return number === 1 && rival !== "trending" ? "It was the first" : "Too little data to tell";
    }),
  ]);
  const method = note(
    "Each new ",
    term("generation", GENERATION),
    " and its rival predict the same recent events, and the percentage is the difference in their ",
    term("NDCG", NDCG),
    '. "No clear difference" means that chance could explain it, and a small loss passes the checks. Trending is what is popular, the same for everyone.',
  );
  return panel("Kept generations", null, table(headings, rows), method);
}

const PERCENT = new Intl.NumberFormat("en", { style: "percent", signDisplay: "always", maximumFractionDigits: 1 });

function judgement({ placement, rival, verdict, change, events }) {
  // Leads over trending get no size: each is measured on different events, so they cannot be compared.
  const sized = verdict in TONES && rival !== "trending" && change !== null;
  const size = sized ? `${PERCENT.format(change)} ` : "";
  return element(
    "span.judgement",
    {},
    element(`b.${TONES[verdict] ?? "plain"}`, {}, verdict[0].toUpperCase() + verdict.slice(1)),
    element("span.because", {}, `${placement}, ${size}on ${count(events)} events`),
  );
}

function changes(status) {
  const words = ({ kind, generation, replaced }) =>
    ({
      refit: `A refit made generation ${generation}.`,
      forced: `Generation ${generation} failed the checks, and was promoted by force.`,
      rollback: `Rolled back from generation ${replaced} to generation ${generation}.`,
    })[kind];
  const pairs = status.changes.map((each) => [element("dt", {}, date(each.time)), element("dd", {}, words(each))]);
  const last = status.last_refit;
  const timing = last && note(`The last refit began ${date(last.started)}, and took ${last.seconds.toFixed(1)} s.`);
  return panel("What has happened", null, element("dl", {}, pairs), timing);
}
