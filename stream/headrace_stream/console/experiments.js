// Starting and stopping experiments, and their verdicts in words.

import { badge, code, count, element, note, panel, table, term } from "./dom.js";
import { button, field, offer, plain, problem, select, writing } from "./forms.js";
import { BUILT_IN, faultOf, isInExperiment, rulesOf, savePlacement } from "./saved.js";

const percent = (share) => `${Number((100 * share).toFixed(1))}%`;
const signed = (share) => `${share < 0 ? "−" : "+"}${percent(Math.abs(share))}`;
const range = ({ low, high }) => `${signed(low)} to ${high > 10 ? "over +1,000%" : signed(high)}`;
const decimal = (number) => number.toFixed(2);
const isDecided = (verdict) => verdict === "better" || verdict === "worse";

const MEASURES = {
  revenue: ["Revenue per user", decimal],
  conversion: ["Share of users who bought", percent],
  clicks: ["Clicks per user", decimal],
};
const VERDICTS = {
  better: ["Better", "good"],
  worse: ["Worse", "bad"],
  "no difference": ["No difference that matters", "plain"],
  "too early": ["Too early to tell", "plain"],
};

const control = () =>
  term("control group", "The users whom the others are compared with. Chance decides who is in it.");

// A report shows a start or a stop only after the next list is served, so the placements decide what is running.
export function experiments(reports, placements, reload) {
  const isCurrent = ({ placement, groups }) => {
    const { variants = [] } = placements.get(placement) ?? {};
    const counted = groups.filter((group) => group.placement !== placement);
    const split = (parts) => String(parts.map((part) => [part.placement, part.share]));
    return variants.length > 0 && split(variants) === split(counted);
  };
  const running = [...placements]
    .filter(([, { variants }]) => variants.length)
    .map(([name, saved]) => {
      const report = reports.find((each) => each.placement === name && isCurrent(each));
      const failure = problem();
      const stop = button(
        "Stop",
        writing(failure, () => setVariants(name, saved, [], reload)),
        ".small",
        { ariaLabel: `Stop the experiment on ${name}` },
      );
      return panel(
        `Experiment on ${name}`,
        [badge("Running", "accent"), stop],
        failure,
        report ? result(report) : waiting(name, saved),
      );
    });
  const others = reports
    .filter((report) => !isCurrent(report))
    .map((report) => {
      if (report.running && report.placement in BUILT_IN) {
        return panel(
          `Experiment on ${report.placement}`,
          [badge("Running", "accent"), element("span.because", {}, "set by ", code("control_share"))],
          result(report),
        );
      }
      const summary = element(
        "summary",
        {},
        `Ended: experiment on ${report.placement}`,
        report.first_day && `, ${period(report)}`,
      );
      return element("details.panel.folded", {}, summary, result(report, true));
    });
  return [running, others];
}

async function setVariants(name, saved, variants, reload) {
  await savePlacement(name, { ...rulesOf(saved), variants }, saved.revision).catch((error) => {
    const stale = `Someone has just changed ${name}. Try again once the page has refreshed.`;
    throw new Error(error.cause === 409 ? stale : faultOf(error).reason);
  });
  await reload();
  return variants.length ? "The experiment has started" : "The experiment has stopped";
}

function waiting(name, { variants }) {
  const shares = variants.map(({ placement, share }) => `${percent(share)} of users get ${placement}`);
  const text = `${shares.join(", and ")}. Counting starts when your site next asks for ${name}.`;
  return element("div.verdict", {}, element("h3", {}, VERDICTS["too early"][0]), element("p", {}, text));
}

const period = ({ first_day, last_day }) =>
  first_day === last_day ? `on ${first_day}` : `from ${first_day} to ${last_day}`;

function result(report, hasEnded) {
  const [base, ...variants] = report.groups;
  if (!base) return countedByList(report);
  const warnings = report.warnings.map((warning) =>
    element("p.problem", {}, `Do not trust this yet. ${warning}`),
  );
  return variants.map((variant) => {
    const compared = [
      [
        code(variant.placement),
        ` (${percent(variant.share)} of users) is compared with `,
        code(base.placement),
      ],
      [
        ` (${percent(base.share)}, the `,
        control(),
        `) ${period(report)}, over all that ${count(report.users)} users did on the site.`,
      ],
    ];
    const [words, tone] = VERDICTS[variant.verdict];
    const rows = Object.entries(MEASURES).map(([key, [label, format]]) => {
      const { per_user, lift, verdict } = variant[key];
      return [
        label,
        format(base[key].per_user),
        format(per_user),
        lift ? range(lift) : "–",
        badge(...VERDICTS[verdict]),
      ];
    });
    const lines = [
      element("p", {}, finding(variant, hasEnded)),
      element("p.muted", {}, compared),
      warnings.splice(0),
    ];
    return [
      element("div.verdict", {}, element(`h3.${tone}`, {}, words), lines),
      table(["Measure", base.placement, variant.placement, "Likely change", "Verdict"], rows),
      note("The true change is within the likely range 19 times in 20, however often you look."),
    ];
  });
}

function finding(variant, hasEnded) {
  const { placement, judged_by, verdict } = variant;
  const { lift, more_days } = variant[judged_by];
  const measure = MEASURES[judged_by][0].toLowerCase();
  if (isDecided(verdict))
    return [
      `With ${placement}, the change in ${measure} is `,
      element("strong", {}, signed(lift.estimate)),
      ".",
    ];
  if (verdict !== "too early") return `With ${placement}, the change in ${measure} is under 5% either way.`;
  const doubt = lift
    ? `The difference in ${measure} could still be chance.`
    : "Nobody has clicked or bought.";
  if (hasEnded) return `${doubt} The experiment ended before there was a verdict.`;
  if (!more_days) return `${doubt} Let it run, for whole weeks if you can.`;
  return `${doubt} At this rate, a verdict needs about ${count(more_days)} more day${more_days > 1 ? "s" : ""}.`;
}

// A store from an earlier version has counts by list, with no groups.
function countedByList({ control_share, click_lift, purchase_lift }) {
  const rows = Object.entries({ "Clicks per list": click_lift, "Purchases per list": purchase_lift });
  return [
    element(
      "p.verdict",
      {},
      `Personal lists are compared with trending ones, which ${percent(control_share)} of users got.`,
    ),
    table(
      ["Measure", "Likely change"],
      rows.map(([label, lift]) => [label, lift ? range(lift) : VERDICTS["too early"][0]]),
    ),
  ];
}

// Gives a function that brings the same form up to date, so that a refresh keeps what was entered.
export function starter(reload) {
  const [subject, rival, failure] = [select(), select(), problem()];
  const share = element("input", { type: "number", required: true, min: 1, max: 99, value: 50 });
  let known;
  const onsubmit = writing(failure, () => {
    const variants = [{ placement: rival.value, share: share.valueAsNumber / 100 }];
    return setVariants(subject.value, known.get(subject.value), variants, reload);
  });
  const parts = [
    field("On the placement", subject),
    field("Try instead", rival),
    field("For this % of users", share),
  ];
  const form = element(
    "form.part-of-form",
    { onsubmit },
    element("div.fields", {}, parts, element("button.primary", {}, "Start")),
    failure,
  );
  const how = [
    "To try new rules, make a copy of a placement under ",
    element("a", { href: "#placements" }, "Placements"),
    " and change the copy. An experiment runs on a placement of your own.",
  ];
  const node = panel("Start an experiment", null, form, note(how));

  function update(placements) {
    known = placements;
    const free = [...known.keys()].filter((name) => !known.get(name).variants.length);
    offer(subject, plain(free.filter((name) => !isInExperiment(name, known))));
    offer(rival, plain([...free, ...Object.keys(BUILT_IN)].filter((name) => name !== subject.value)));
    form.hidden = !subject.value;
    return node;
  }
  subject.onchange = () => update(known);
  return update;
}
