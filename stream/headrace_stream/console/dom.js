// Building the page. A string always becomes a text node, so no id or title is read as markup.

export function element(tag, properties = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const node = Object.assign(document.createElement(name), properties);
  node.classList.add(...classes);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

export const route = (view, id) => `#${view}/${encodeURIComponent(id)}`;

export const name = (entry) => element("bdi", {}, entry.title || entry.item);

export const itemLink = (entry) => element("a", { href: route("item", entry.item) }, name(entry));

export const badge = (text, tone = "plain") => element(`span.badge.${tone}`, {}, text);

export const empty = (...text) => element("p.empty", {}, text);

export const note = (...text) => element("p.note", {}, text);

export const columns = (...panels) => element("div.columns", {}, panels);

export function panel(title, extras, ...body) {
  const head = element("div.head", {}, element("h2", {}, title), extras);
  return element("section.panel", {}, head, body);
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  const head = element("thead", {}, row("th", headings));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return element("div.scroll", {}, element("table", {}, head, body));
}

export function lookup(label, action, value, submit) {
  const input = element("input", { id: "lookup", value, required: true, autocomplete: "off" });
  input.spellcheck = false;
  const onsubmit = (event) => {
    event.preventDefault();
    submit(input.value);
  };
  const caption = element("label", { htmlFor: "lookup" }, label);
  return element("form.row", { onsubmit }, caption, input, element("button.primary", {}, action));
}

export const count = (number) => number.toLocaleString("en");

export function date(seconds) {
  const time = new Date(seconds * 1000);
  return isNaN(time) ? "" : `${time.toISOString().slice(0, 16).replace("T", " ")} UTC`;
}
