// Headrace in a page: it fetches lists, and reports views, clicks and carts.
// See docs/guide/clients.md#a-browser.
"use strict";

globalThis.Headrace = (() => {
  const home = document.currentScript?.src;
  const MINUTE = 60_000;

  function claimsOf(token) {
    try {
      const bytes = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
      return JSON.parse(new TextDecoder().decode(Uint8Array.from(bytes, (c) => c.charCodeAt(0))));
    } catch {
      throw new Error("Headrace: the token callback must give a JWT, as text");
    }
  }

  return class Headrace {
    #url;
    #getToken;
    #storefront;
    #held;
    #renewing;
    #due = 0;

    /**
     * `token` gives a new token, or a promise of one. `url` is where this script came from.
     * `storefront` is that of every list and event that names none.
     */
    constructor({ token, url = new URL(".", home), storefront }) {
      this.#storefront = storefront;
      this.#url = String(url).replace(/\/$/, "");
      this.#getToken = token;
      // Renewed ahead, since a click that leaves the page cannot wait for a token.
      // After a failure, the next request tries again and tells of it.
      const renewIfDue = () => {
        if (!document.hidden && Date.now() >= this.#due) this.renew().catch(() => {});
      };
      renewIfDue();
      setInterval(renewIfDue, MINUTE / 4);
      document.addEventListener("visibilitychange", renewIfDue);
    }

    /** One list. Its options are `items`, `k`, `category`, `exclude`, `storefront` and `param`. */
    async list(placement, { items, ...options } = {}) {
      const [list] = await this.page([{ placement, ...options }], { items });
      return list;
    }

    /** Several lists, with no item twice. Each is a placement's name, or `{placement, ...}`. */
    async page(lists, { items = [] } = {}) {
      const placements = lists.map((one) => ({
        storefront: this.#storefront,
        ...(typeof one === "string" ? { placement: one } : one),
      }));
      const ask = ({ token, user }) =>
        fetch(`${this.#url}/v1/page`, {
          method: "POST",
          headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
          body: JSON.stringify({ user, items: items.map(String), placements }),
        });
      let answer = await ask(this.#inDate() ?? (await this.renew()));
      if (answer.status === 401) answer = await ask(await this.renew());
      const found = await answer.json().catch(() => ({}));
      if (found.lists) return found.lists;
      const error = new Error(`Headrace: ${found.error?.message ?? `status ${answer.status}`}`);
      throw Object.assign(error, { status: answer.status });
    }

    /** `more` may have `progress`, from 0 to 1, and `storefront`. */
    view(item, list, more) {
      return this.#report("view", item, list, more);
    }

    click(item, list, more) {
      return this.#report("click", item, list, more);
    }

    cart(item, list, more) {
      return this.#report("cart", item, list, more);
    }

    /** Gets a new token now, as after a login. */
    renew() {
      this.#renewing ??= this.#fetchToken().finally(() => (this.#renewing = undefined));
      return this.#renewing;
    }

    async #fetchToken() {
      this.#due = Date.now() + MINUTE;
      const token = await this.#getToken();
      const { sub, exp } = claimsOf(token);
      // The bounds are for a visitor whose clock is wrong.
      const half = (exp * 1000 - Date.now()) / 2;
      this.#due = Date.now() + Math.min(Math.max(half, MINUTE / 2), 10 * MINUTE);
      return (this.#held = { token, user: sub, until: exp * 1000 });
    }

    #inDate() {
      return this.#held?.until > Date.now() + 2000 ? this.#held : undefined;
    }

    /** A beacon outlives the page. It is sent as plain text, which needs no preflight. */
    async #report(event, item, list, more) {
      const { progress, storefront = this.#storefront } = more ?? {};
      const { token } = this.#inDate() ?? (await this.renew());
      const id = typeof list === "string" ? list : list?.list;
      const events = [{ event, item: String(item), list: id || null, progress, storefront }];
      return navigator.sendBeacon(`${this.#url}/v1/beacon`, JSON.stringify({ token, events }));
    }
  };
})();
