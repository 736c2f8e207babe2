// Starting and ending experiments, and their verdicts in words.

import { call } from "./api.js";
import { badge, code, count, element, money, note, panel, table, term } from "./dom.js";
import { button, field, lines, offer, plain, problem, select, writing } from "./forms.js";
import { BUILT_IN, faultOf, isInExperiment, rulesOf, savePlacement } from "./saved.js";
import { described, percent } from "./words.js";

const signed = (share) => `${share < 0 ? "−" : "+"}${percent(Math.abs(share))}`;
const range = ({ low, high }) => `${signed(low)} to ${high > 10 ? "over +1,000%" : signed(high)}`;
const decimal = (number) => number.toFixed(2);

const MEASURES = {
  revenue: ["Revenue per user", money],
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

export function experiments(reports, reload) {
  const running = reports.filter((report) => report.running);
  const ended = reports.filter((report) => !report.running);
  return [running.map((report) => runningPanel(report, reload)), ended.map(endedPanel)];
}

function runningPanel(report, reload) {
  const { placement, number, groups } = report;
  const failure = problem();
  const isBuiltIn = placement in BUILT_IN;
  const keeper = (keep) => {
    const end = async () => {
      const rules = keep === placement ? "its own rules" : `the rules of ${keep}`;
      if (!confirm(endingInWords(report, keep, rules))) return;
      await call("placements/-/end", { query: { id: placement }, body: { keep, number } });
      await reload();
      return `The experiment has ended, and ${placement} has ${rules}`;
    };
    return button(keep === placement ? "Keep the original" : `Keep ${keep}`, writing(failure, end));
  };
  const choices = new Set([placement, ...(isBuiltIn ? [] : groups.map((group) => group.placement))]);
  return panel(
    `Experiment on ${placement}`,
    badge("Running", "accent"),
    isBuiltIn && note("The setting ", code("control_share"), " starts this. Remove it before you end the experiment."),
    result(report),
    rulesTable(groups, "Rules that are live"),
    element("div.row.ending", {}, "End it, and give everyone one side's rules:", [...choices].map(keeper)),
    failure,
  );
}

function endingInWords({ placement, groups }, keep, rules) {
  const kept = groups.find((group) => group.placement === keep);
  const winner = groups.find((group) => group.verdict === "better");
  const isLoser = winner ? kept?.verdict !== "better" : kept?.verdict === "worse";
  return [
    `End the experiment? All users of ${placement} will get ${rules}.`,
    ...(kept?.rules ? described(kept.rules) : []),
    ...(isLoser ? [`${(winner ?? groups[0]).placement} did better than these rules.`] : []),
  ].join("\n");
}

function endedPanel(report) {
  const { placement, first_day, kept, groups } = report;
  const ending = kept && (kept === placement ? ", kept the original" : `, kept ${kept}`);
  const title = ["Ended: experiment on ", placement, first_day && `, ${period(report)}`, ending];
  const summary = element("summary", {}, title);
  return element("details.panel.folded", {}, summary, result(report), rulesTable(groups, "Rules that were tested"));
}

// An experiment that an earlier version ended has no rules on record.
function rulesTable(groups, heading) {
  const rows = groups
    .filter((group) => group.rules)
    .map(({ placement, share, rules }) => [placement, percent(share), lines(described(rules))]);
  return rows.length > 0 && element("div.rules", {}, table(["Group", "Users", heading], rows));
}

async function start(name, saved, variants, reload) {
  await savePlacement(name, { ...rulesOf(saved), variants }, saved.revision).catch((error) => {
    const stale = `Someone has just changed ${name}. Try again once the page has refreshed.`;
    throw new Error(error.cause === 409 ? stale : faultOf(error).reason);
  });
  await reload();
  return "The experiment has started";
}

const period = ({ first_day, last_day }) =>
  first_day === last_day ? `on ${first_day}` : `from ${first_day} to ${last_day}`;

function result(report) {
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
        format(base[key].per_user, report.currency),
        format(per_user, report.currency),
        lift ? range(lift) : "–",
        badge(...VERDICTS[verdict]),
      ];
    });
    const said = [
      element("p", {}, finding(variant, report.running)),
      element("p.muted", {}, compared),
      warnings.splice(0),
    ];
    return [
      element("div.verdict", {}, element(`h3.${tone}`, {}, words), said),
      table(["Measure", base.placement, variant.placement, "Likely change", "Verdict"], rows),
      capping(report, [base, variant]),
      !report.recountable && note("An earlier version counted some of this. No refund or purge corrects that part."),
      note("The true change is within the likely range 19 times in 20, however often you look."),
    ];
  });
}

function finding(variant, isRunning) {
  const { summary, judged_by, verdict } = variant;
  const { more_days } = variant[judged_by];
  const said = `${summary.replace(/^(the|no) /, (word) => word[0].toUpperCase() + word.slice(1))}.`;
  if (verdict !== "too early") return element("strong", {}, said);
  if (!isRunning) return `${said} The experiment ended before there was a verdict.`;
  if (!more_days) return `${said} Let it run, for whole weeks if you can.`;
  return `${said} At this rate, a verdict needs about ${count(more_days)} more day${more_days > 1 ? "s" : ""}.`;
}

function capping({ revenue_cap, currency }, groups) {
  const capped = groups
    .filter((group) => group.capped_users)
    .map((group) => `${money(group.capped_revenue, currency)} off ${count(group.capped_users)} of the users of ${group.placement}`);
  return (
    capped.length > 0 &&
    note(`No user counts for more than ${money(revenue_cap, currency)}. That took ${capped.join(", and ")}.`)
  );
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
    return start(subject.value, known.get(subject.value), variants, reload);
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
