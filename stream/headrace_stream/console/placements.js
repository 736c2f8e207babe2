// The site's placements: a list of them, or the editor of one.

import { inWords } from "./conditions.js";
import { badge, code, element, empty, note, panel, route, table } from "./dom.js";
import { Editor } from "./editor.js";
import { button, field, offer, problem, select, writing } from "./forms.js";
import { BASES, isInExperiment, readPlacements, rulesOf, savePlacement } from "./saved.js";

const editors = new Map(); // By name, so that unsaved edits outlast a visit to another view.
let known = new Map();
let host, origins, deleted;

addEventListener("beforeunload", (event) => {
  if ([...editors.values()].some((editor) => editor.isChanged)) event.preventDefault();
});

export const placements = {
  title: "Placements",
  refresh: 10,

  controls: (name, open) => (host = name ? element("div") : creator(open)),

  async load(name, signal, reload) {
    const { placements, columns } = await readPlacements(signal);
    known = placements;
    if (!name) {
      offer(origins, [...BASES, ...[...known.keys()].map((own) => [own, `a copy of ${own}`])]);
      return [deleted && !known.has(deleted.name) && restorer(deleted, reload), overview()];
    }
    if (!known.has(name) && !editors.get(name)?.isChanged) {
      host.replaceChildren();
      const all = element("a", { href: "#placements" }, "See all placements.");
      return panel(name, null, empty("The site has no placement of this name. ", all));
    }
    if (!editors.has(name)) editors.set(name, new Editor(name, reload, afterDeleting));
    const editor = editors.get(name);
    editor.update(known, columns);
    if (!host.firstChild) host.append(editor.node);
  },
};

function afterDeleting(name, rules) {
  editors.delete(name);
  deleted = { name, rules };
  location.assign("#placements");
}

function restorer({ name, rules }, reload) {
  const failure = problem();
  const restore = writing(failure, async () => {
    await savePlacement(name, rules, 0);
    deleted = null;
    await reload();
    return `${name} is back`;
  });
  const text = element("span", {}, code(name), " was deleted.", failure);
  return element("div.notice.calm", {}, text, button("Undo", restore));
}

function creator(open) {
  const name = element("input", {
    required: true,
    maxLength: 40,
    placeholder: "home-page",
    autocapitalize: "off",
  });
  const failure = problem();
  origins = select(BASES);
  const onsubmit = writing(failure, async () => {
    const wanted = name.value.trim().toLowerCase().replace(/\s+/g, "-");
    if (!/\w/.test(wanted)) throw new Error("Give it a name with letters or digits, such as home-page.");
    const copied = known.get(origins.value);
    const rules = copied ? { ...rulesOf(copied), variants: [] } : { base: origins.value };
    await savePlacement(wanted, rules, 0).catch((error) => {
      throw error.cause === 409 ? new Error(`There is a placement named ${wanted} already.`) : error;
    });
    open(wanted);
  });
  const parts = [field("Name", name), field("Start from", origins), element("button.primary", {}, "Create")];
  return panel(
    "New placement",
    null,
    element("form.part-of-form", { onsubmit }, element("div.fields", {}, parts), failure),
  );
}

function overview() {
  const rows = [...known].map(([name, { base, filter, boosts, pins }]) => [
    [
      element("a.opens", { href: route("placements", name) }, name),
      isInExperiment(name, known) && badge("experiment", "accent"),
      editors.get(name)?.isChanged && badge("unsaved changes", "bad"),
    ],
    base,
    inWords(filter) || "none",
    String(boosts.length),
    String(pins.length),
  ]);
  return panel(
    "Your placements",
    null,
    rows.length
      ? table(["Name", "Kind of list", "Filter", "Boosts", "Pins"], rows)
      : empty("There are none yet."),
    note(
      "A placement is a list with rules of your own. Its rules apply wherever your site asks for it by name.",
    ),
  );
}
