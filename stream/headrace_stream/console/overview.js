// Whether events become lists, at a glance.

import { call } from "./api.js";
import { count, element, panel } from "./dom.js";
import { finding, needsAttention, summary } from "./finding.js";

const KINDS = { stored: "Stored", duplicates: "Left out, such as repeats", dead_letters: "Dead letters" };

export const overview = {
  title: "Overview",
  refresh: 5,

  async load(_, signal) {
    const diagnosis = await call("overview", { signal });
    const { findings, minutes } = diagnosis;
    const others = findings.filter((each) => !needsAttention(each));
    return [
      summary(diagnosis),
      findings.filter(needsAttention).map(finding),
      others.length > 0 && element("div.findings", {}, others.map(finding)),
      minutes.some(total) && chart(minutes),
    ];
  },
};

const total = (minute) => Object.keys(KINDS).reduce((sum, kind) => sum + minute[kind], 0);

function chart(minutes) {
  const most = Math.max(...minutes.map(total));
  const part = (minute, kind) => {
    const node = element(`i.${kind}`);
    node.style.height = `${(100 * minute[kind]) / most}%`;
    return node;
  };
  const kinds = Object.keys(KINDS);
  const bars = minutes.map((minute) => element("div", {}, kinds.map((kind) => part(minute, kind))));
  const peak = `The busiest minute had ${count(most)}`;
  const keys = kinds.map((kind) => element("span", {}, element(`i.${kind}`), KINDS[kind]));
  return panel(
    "Records by minute",
    element("span.muted", {}, peak),
    element("div.minutes", { role: "img", ariaLabel: `A bar for each minute. ${peak}.` }, bars),
    element("p.axis", {}, ["An hour ago", "Now"].map((text) => element("span", {}, text))),
    element("p.legend", {}, keys),
  );
}
