// The page's address: #VIEW, #VIEW/ID or #VIEW?QUERY. All that follows the slash is the id.

export const route = (view, id) => `#${view}/${encodeURIComponent(id)}`;

// A list is repeated under its name, and a null is left out.
export function parameters(query) {
  const pairs = Object.entries(query).flatMap(([name, values]) => [values ?? []].flat().map((value) => [name, value]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const search = (view, query) => `#${view}${parameters(query)}`;

export function here() {
  const [, view, id = "", query] = location.hash.match(/^#?([^/?]*)(?:\/(.*)|\?(.*))?/);
  return { view, id: decoded(id), query: new URLSearchParams(query) };
}

// An id that was typed into the address may have a percent sign of its own.
function decoded(id) {
  try {
    return decodeURIComponent(id);
  } catch {
    return id;
  }
}
