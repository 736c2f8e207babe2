// Replacing a part of the page without disturbing the person who is reading it.

const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";
// What a refresh may leave as it is: a list, a form, or a word with its explanation.
const HOLDABLE = "ol, ul, dl, table, form, :has(> .tip)";
const ALARMS = ".bad, .warn";
// On a touch screen, what was last tapped counts as hovered over for ever.
const POINTED_AT = matchMedia("(hover: hover)").matches ? ":hover" : ":active";

const all = (parent, selector) => [...parent.querySelectorAll(selector)];
const identity = (node) => node.id || `${node.tagName} ${node.ariaLabel} ${node.textContent}`;
const opener = (details) => details.dataset.key ?? details.firstChild.textContent;
const alarms = (node) => String(all(node, ALARMS).map((alarm) => alarm.textContent));

// Two nodes with one outline are the same part of the page, before and after a refresh.
const outline = (node) =>
  node instanceof Element
    ? node.cloneNode().outerHTML + node.querySelector(":scope > .head > h2")?.textContent
    : node.data;

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

const isInUse = (node) => isSelected(node) || node.matches(`${POINTED_AT}, :focus-within, :has(:popover-open)`);

export const hasLists = (parent) => parent.querySelector("ol, ul, dl, table") !== null;

// A swap that nobody asked for. Lists and forms that are in use stay as they are, or all of them
// if `paused`, unless they have a new alarm. All else is replaced. Says whether anything was held.
export function refresh(parent, content, paused) {
  const wanted = new Set(all(parent, HOLDABLE).filter((node) => paused || isInUse(node)));
  let held = false;

  function choose(old, fresh) {
    if (wanted.has(old)) {
      const holds = alarms(old) === alarms(fresh);
      held ||= holds;
      return holds ? old : fresh;
    }
    if (old instanceof Text) return old;
    // A selection lasts only in the nodes that it was made in. Controls get their new handlers.
    const keepsSelection = isSelected(old) && !old.matches(FOCUSABLE) && old.hasChildNodes();
    if (!keepsSelection && ![...wanted].some((node) => old.contains(node))) return fresh;
    setChildren(old, merge(old, [...fresh.childNodes]));
    return old;
  }

  function merge(box, nodes) {
    const olds = [...box.childNodes].filter((old) => !nodes.includes(old));
    return nodes.map((fresh) => {
      const at = fresh.isConnected ? -1 : olds.findIndex((old) => outline(old) === outline(fresh));
      return at < 0 ? fresh : choose(olds.splice(at, 1)[0], fresh);
    });
  }

  carryOver(parent, content, (nodes) => setChildren(parent, merge(parent, nodes)));
  return held;
}

export const swap = (parent, content) => carryOver(parent, content, (nodes) => setChildren(parent, nodes));

// A node that stays is not moved, which would end its focus, its selection and its open menu.
function setChildren(parent, nodes) {
  for (const old of [...parent.childNodes]) if (!nodes.includes(old)) old.remove();
  nodes.forEach((node, at) => node !== parent.childNodes[at] && parent.insertBefore(node, parent.childNodes[at]));
}

// The focus, what is unfolded and how far boxes are scrolled carry over to the new content.
function carryOver(parent, content, replace) {
  const nodes = [content].flat(Infinity).filter(Boolean);
  const focused = document.activeElement;
  const place = all(parent, FOCUSABLE).indexOf(focused);
  const unfolded = new Set(all(parent, "details[open]").map(opener));
  const scrolled = all(parent, ".scroll").map((box) => [box.scrollLeft, box.scrollTop]);
  for (const details of nodes.flatMap((node) => (node.matches("details") ? node : all(node, "details")))) {
    details.open ||= unfolded.has(opener(details));
  }
  replace(nodes);
  all(parent, ".scroll").forEach((box, at) => box.scrollTo(...(scrolled[at] ?? [0, 0])));
  if (place < 0 || focused === document.activeElement) return;
  const now = all(parent, FOCUSABLE);
  const same = [now[place], ...now].find((node) => node && identity(node) === identity(focused));
  (same ?? now[place] ?? parent).focus({ preventScroll: true });
}

// A swap between a press and its release would lose the click.
export async function released(parent) {
  for (let waits = 0; waits < 20 && parent.querySelector(":active"); waits++) {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

// The second click of a double click must not reach what has taken the first one's place.
let clicked = null;
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2) clicked = event.target;
    if (!clicked || clicked.isConnected || event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
