// Parts of forms.

import { announce, element } from "./dom.js";

export const field = (label, control) => element("label.field", {}, element("span", {}, label), control);

export const button = (text, onclick, kind = "", properties = {}) =>
  element(`button${kind}`, { type: "button", onclick, ...properties }, text);

export const plain = (names) => names.map((name) => [name, name]);

export const select = (options = [], chosen = "") => offer(element("select"), options, chosen);

// `options` are pairs of a value and its text. Unchanged ones stay, so that an open menu does too.
export function offer(menu, options, chosen = menu.value) {
  if (String([...menu.options].map((option) => [option.value, option.text])) === String(options)) return menu;
  const option = ([value, text]) => element("option", { value, selected: value === chosen }, text);
  menu.replaceChildren(...options.map(option));
  return menu;
}

export const problem = () => element("p.problem", { role: "alert" });

// A box that is given the same text again would be read aloud again.
export function say(box, text) {
  if (box.textContent !== text) box.textContent = text;
}

export const lines = (texts) => texts.map((text) => element("div", {}, text));

// For a button or a form: runs `write` once however often it is pressed, and shows a failure in `box`.
export function writing(box, write) {
  let busy = false;
  return async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    box.textContent = "";
    try {
      announce((await write()) ?? "");
    } catch (error) {
      box.textContent = error.message;
    }
    busy = false;
  };
}
