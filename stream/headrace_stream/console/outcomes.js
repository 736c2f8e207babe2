// What each placement has earned, by day, and the experiments.

import { call } from "./api.js";
import { dailyChart } from "./charts.js";
import { code, count, date, element, empty, money, note, panel, route, table } from "./dom.js";
import { experiments, starter } from "./experiments.js";
import { readPlacements } from "./saved.js";

const PERIODS = ["7", "30", "90", "365"];
const FIGURES = ["Lists shown", "Clicks", "Clicks per list", "Purchases", "Revenue"];

const sum = (rows, figure) => rows.reduce((total, row) => total + row[figure], 0);
const own = (rows, name) => rows.filter((row) => row.placement === name);
const notice = (...text) => element("div.notice.calm", {}, element("span", {}, text));

let form;

export const outcomes = {
  title: "Earnings",
  refresh: 15,

  async load(id, signal, reload) {
    const days = PERIODS.includes(id) ? id : "30";
    const [report, { placements }] = await Promise.all([
      call("outcomes", { query: { days }, signal }),
      readPlacements(signal),
    ]);
    form ??= starter(reload);
    return [
      hint(report),
      cautions(report),
      earnings(report, days),
      experiments(report.experiments, reload),
      form(placements),
    ];
  },
};

function hint({ sources, list_ids_seen, unknown_ids, not_in_list }) {
  if (!list_ids_seen && (sources.length || unknown_ids)) {
    const mend = [
      "Ask your developers to send each answer's ",
      code("list"),
      " back, whole, in the events that it leads to.",
    ];
    return notice(
      "No event has ever carried a list's id, so no click or purchase can be credited to a placement. ",
      mend,
    );
  }
  const strays = unknown_ids + not_in_list;
  return (
    strays > sum(sources, "clicks") / 10 &&
    notice(
      `${count(strays)} events earned nothing, because their list id was damaged or their item was not in that list.`,
    )
  );
}

// What the figures leave out, or cannot put right.
function cautions({ placements: rows, days, currency, gaps, recountable_from }) {
  const isShown = (time) => time.slice(0, 10) >= days[0].day;
  const moment = (time) => date(Date.parse(time) / 1000);
  const [apart, amount] = [sum(rows, "set_apart"), money(sum(rows, "set_apart_revenue"), currency)];
  const totals = new Map();
  for (const [name, part] of rows.flatMap((row) => Object.entries(row.revenue_by_currency)))
    totals.set(name, (totals.get(name) ?? 0) + part);
  const each = [...totals].map(([name, total]) => money(total, name)).join(", ");
  return [
    [...totals.keys()].some((name) => name && name !== currency) &&
      notice(`By currency, revenue is ${each}. The figures below include only ${currency || "prices with no currency"} and what has a rate in `, code("currency_rates"), "."),
    apart > 0 && notice(`Revenue leaves out ${count(apart)} of the purchases, worth ${amount}, as absurdly large.`),
    gaps
      .filter(([, end]) => isShown(end))
      .map(([start, end]) => notice(`A restore lost the counts of lists from ${moment(start)} to ${moment(end)}.`)),
    recountable_from &&
      isShown(recountable_from) &&
      sum(days.filter(({ day }) => day < recountable_from.slice(0, 10)).flatMap((day) => day.placements), "clicks") > 0 &&
      notice(`No refund or purge corrects the figures from before ${moment(recountable_from)}.`),
  ];
}

function earnings({ placements: rows, days, sources, generations, currency }, period) {
  const links = PERIODS.map((each) =>
    element(
      "a.period",
      { href: route("outcomes", each), ariaCurrent: each === period ? "true" : null },
      `${each} days`,
    ),
  );
  const periods = element("div", {}, links);
  if (!rows.length)
    return panel("By placement", periods, empty("No list has been served to your site in these days."));
  const earned = (name, figure) => sum(own(rows, name), figure);
  const names = [...new Set(rows.map((row) => row.placement))];
  names.sort(
    (one, other) =>
      earned(other, "revenue") - earned(one, "revenue") || earned(other, "clicks") - earned(one, "clicks"),
  );
  const total = (label, text) =>
    element("div", {}, element("span.muted", {}, label), element("strong", {}, text));
  const totals = figures(rows).map((text, at) => total(FIGURES[at], text));
  const daily = days
    .toReversed()
    .flatMap(({ day, placements }) =>
      names
        .filter((name) => own(placements, name).length)
        .map((name) => [day, name, ...figures(own(placements, name))]),
    );
  const byGeneration = generations.map((row) => [
    String(row.generation ?? "none"),
    row.source,
    ...figures([row]),
  ]);
  return panel(
    "By placement",
    periods,
    element("div.figures.totals", {}, totals),
    charts(names, days),
    table(
      ["Placement", ...FIGURES],
      names.map((name) => [name, ...figures(own(rows, name))]),
    ),
    folded("Day by day", ["Day", "Placement", ...FIGURES], daily),
    folded(
      "By source, for all time",
      ["Source", ...FIGURES],
      sources.map((row) => [row.source, ...figures([row])]),
    ),
    folded("By generation of the model", ["Generation", "Source", ...FIGURES], byGeneration),
    note(
      `Days are in UTC, and revenue is ${currency && `in ${currency}, `}less refunds. A placement is credited with what was clicked or bought from its lists. Some of that would have sold anyway; an experiment shows what it adds.`,
    ),
  );
}

// Nobody knows how often a stored list is shown, so its clicks stay out of the rate.
function figures(rows) {
  const lists = sum(rows, "lists");
  const rate = lists
    ? (
        sum(
          rows.filter((row) => row.lists),
          "clicks",
        ) / lists
      ).toFixed(2)
    : "–";
  return [
    count(lists),
    count(sum(rows, "clicks")),
    rate,
    count(sum(rows, "purchases")),
    money(sum(rows, "revenue")),
  ];
}

function charts(names, days) {
  const column = (figure, format) => {
    const series = names.map((name) =>
      days.map(({ day, placements }) => [day, sum(own(placements, name), figure)]),
    );
    const top = series.flat().reduce((most, [, amount]) => Math.max(most, amount), 0);
    return series.map((points, at) => dailyChart({ figure, subject: names[at], points, top, format }));
  };
  const [clicks, revenue] = [column("clicks", count), column("revenue", money)];
  return names.map((name, at) => element("div.earned", {}, element("h3", {}, name), clicks[at], revenue[at]));
}

const folded = (title, headings, rows) =>
  element("details.folded", {}, element("summary", {}, title), table(headings, rows));
