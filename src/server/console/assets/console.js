// What the console does without a reload. Pages ask for it with attributes, which docs/console.md lists.
// All markup comes from the node: this script moves elements about, and never makes any from text.

const REFRESH_MS = 2_000;
const SLOWEST_REFRESH_MS = 16_000;
const PATIENCE_MS = 15_000;
const TYPING_PAUSE_MS = 200;

/** The prefix under which a service has nested the console, if it has. */
const ROOT = document.querySelector("script")?.getAttribute("src")?.replace(/\/assets\/[^/]*$/, "") ?? "";

/** A table has no control of its own to mark, so its first one stands for it. */
const AT_FAULT = "[aria-invalid], fieldset:has(> div > .problem) :is(input, select, textarea)";

const dialog = /** @type {HTMLDialogElement} */ (byId("confirmation"));

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Fetches a page to take parts from. It throws an error that is fit to be shown.
 * @param {string} address
 * @param {URLSearchParams} [form] Makes it a POST.
 */
async function fetchPage(address, form) {
  return (await exchange(address, form, [])).page;
}

/**
 * @param {string} address
 * @param {URLSearchParams} [form] Makes it a POST.
 */
async function request(address, form) {
  const options = { method: form ? "POST" : "GET", body: form, headers: { "x-in-place": "1" } };
  try {
    return await fetch(address, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  } catch (cause) {
    throw new Error("This node does not answer. What you see may be out of date.", { cause });
  }
}

/**
 * @param {string} address
 * @param {URLSearchParams | undefined} form
 * @param {number[]} tolerated The statuses of refusals that still bring the page.
 */
async function exchange(address, form, tolerated) {
  const response = await request(address, form);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.body.classList.contains("outside")) throw new Error("You are signed out. Send a form or reload to sign in.");
  if (response.ok || tolerated.includes(response.status)) return { page, response };
  throw new Error(page.getElementById("refusal")?.textContent ?? `Error ${response.status}`);
}

/**
 * Runs `work`, and shows its failure until something next succeeds.
 * @param {() => Promise<void>} work
 */
async function attempt(work) {
  const trouble = byId("trouble");
  try {
    await work();
    trouble.hidden = true;
  } catch (error) {
    const message = error instanceof Error ? error.message : String(error);
    if (trouble.textContent !== message) trouble.textContent = message;
    trouble.hidden = false;
  }
  return trouble.hidden;
}

/**
 * What makes two nodes versions of one thing. A form's action counts, so that no button changes under the focus.
 * @param {Node} node
 */
function identity(node) {
  return node instanceof Element ? `${node.tagName}#${node.id} ${node.getAttribute("action")}` : node.nodeName;
}

/**
 * Changes `shown` into `fresh` in place, which keeps the focus, the selection and what the user has unfolded.
 * @param {Node} shown
 * @param {Node} fresh
 */
function morph(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  const spare = Map.groupBy([...shown.childNodes], identity);
  const pairs = [...fresh.childNodes].map((child) => ({ child, kept: spare.get(identity(child))?.shift() }));
  for (const gone of [...spare.values()].flat()) gone.remove();
  let next = shown.firstChild;
  for (const { child, kept } of pairs) {
    if (kept) morph(kept, child);
    if (kept === next) next = next.nextSibling;
    else shown.insertBefore(kept ?? child, next);
  }
}

/**
 * @param {Iterable<Element>} regions
 * @param {Document} page Where their new versions are.
 */
function update(regions, page) {
  const focused = document.activeElement;
  for (const region of regions) morph(region, page.getElementById(region.id) ?? region);
  // Moving an element takes the focus from it.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

async function keepLive() {
  const regions = document.querySelectorAll("[data-live]");
  const refresh = async () => {
    const page = await fetchPage(location.href);
    if (!dialog.open) update(regions, page);
  };
  for (let pause = REFRESH_MS; regions.length > 0; ) {
    await sleep(pause);
    if (!document.hidden) pause = (await attempt(refresh)) ? REFRESH_MS : Math.min(pause * 2, SLOWEST_REFRESH_MS);
  }
}

/** Fills in the regions that the node left out, so that the rest of the page came sooner. */
async function loadDeferred() {
  const regions = [...document.querySelectorAll("[data-deferred]")];
  if (regions.length > 0) update(regions, await fetchPage(regions[0].getAttribute("data-deferred") ?? ""));
}

/** Replaces the link to a list's next page by that page's items, once the link is nearly in sight. */
const pager = new IntersectionObserver(
  (sightings) => {
    for (const { target: link } of sightings.filter((sighting) => sighting.isIntersecting)) {
      pager.unobserve(link);
      attempt(async () => {
        const page = await fetchPage(link.getAttribute("href") ?? "");
        link.replaceWith(...(page.getElementById(link.parentElement?.id ?? "")?.children ?? []));
        document.querySelectorAll("a[data-more]").forEach((next) => pager.observe(next));
      });
    }
  },
  { rootMargin: "400px" },
);

/**
 * Lets a drag over a chart's links go to the first one, with the parameter `data-range` taken from the last.
 * @param {PointerEvent} pressed
 */
function dragRange({ target, clientX: start }) {
  const chart = target instanceof Element && target.closest("[data-range]");
  if (!chart) return;
  const released = new AbortController();
  /** @param {PointerEvent} event */
  const choose = ({ clientX }) =>
    [...chart.querySelectorAll("a")].filter((link) => {
      const { left, right } = link.getBoundingClientRect();
      return link.classList.toggle("chosen", right > Math.min(start, clientX) && left < Math.max(start, clientX));
    });
  /** @param {PointerEvent} event */
  const finish = (event) => {
    released.abort();
    const links = choose(event).map((link) => new URL(link.getAttribute("href") ?? "", location.href));
    if (links.length < 2 || event.type === "pointercancel") return;
    const name = chart.getAttribute("data-range") ?? "";
    links[0].searchParams.set(name, links.at(-1)?.searchParams.get(name) ?? "");
    location.assign(links[0]);
  };
  addEventListener("pointermove", choose, released);
  addEventListener("pointerup", finish, released);
  addEventListener("pointercancel", finish, released);
}

/**
 * Posts a form as it is typed in, one request at a time, and shows each answer in `region`.
 * @param {HTMLElement} region
 */
function inquire(region) {
  const form = /** @type {HTMLFormElement} */ (byId(region.dataset.form ?? ""));
  const ask = async () => {
    const entries = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    update([region], await fetchPage(region.dataset.inquiry ?? "", new URLSearchParams(entries)));
  };
  let waiting = false;
  let latest = Promise.resolve();
  document.addEventListener("input", ({ target }) => {
    if (waiting || !(target && "form" in target && target.form === form)) return;
    waiting = true;
    latest = latest.then(async () => {
      await sleep(TYPING_PAUSE_MS);
      waiting = false;
      await attempt(ask);
    });
  });
}

/**
 * Fills a control with what it holds on the linked page, and leaves the rest of this page as it was typed.
 * @param {HTMLAnchorElement} link
 */
async function load(link) {
  const control = /** @type {HTMLTextAreaElement} */ (byId(link.dataset.load ?? ""));
  const text = (await fetchPage(link.href)).getElementById(control.id)?.textContent;
  if (!text) throw new Error("There is nothing to load.");
  control.value = text;
  control.dispatchEvent(new Event("input", { bubbles: true }));
}

/**
 * Sends a form without leaving the page, so that secrets stay in their controls although no answer holds them.
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement | null} button
 */
async function sendInPlace(form, button) {
  const entries = [...new FormData(form, button)].map(([name, value]) => [name, String(value)]);
  const { page, response } = await exchange(location.href, new URLSearchParams(entries), [422]);
  if (response.redirected) return location.assign(response.url);
  // A control's name hides the form's own property of that name, such as `id`.
  morph(form, page.getElementById(form.getAttribute("id") ?? "") ?? form);
  scrollTo(0, 0);
  /** @type {HTMLElement | null} */ (form.querySelector(`${AT_FAULT}, [autofocus]`))?.focus();
}

/**
 * Shows a dialog, and tells whether it was closed with its main button.
 * @param {HTMLDialogElement} question
 * @returns {Promise<boolean>}
 */
function agreed(question) {
  question.returnValue = "";
  question.showModal();
  return new Promise((resolve) => {
    question.addEventListener("close", () => resolve(question.returnValue === "yes"), { once: true });
  });
}

/** @param {HTMLButtonElement | null} button */
async function confirmed(button) {
  if (!button?.dataset.confirm) return true;
  byId("question").textContent = button.dataset.confirm;
  byId("proceed").textContent = button.textContent;
  return agreed(dialog);
}

/** Asks for the token if the session has ended. It throws if the node does not answer, so the page stays as typed. */
async function signedIn() {
  const token = /** @type {HTMLInputElement} */ (byId("token-again"));
  for (let tries = 0; !(await (await request(`${ROOT}/session`)).json()); tries++) {
    byId("wrong-token").hidden = tries === 0;
    if (!(await agreed(/** @type {HTMLDialogElement} */ (byId("sign-in-again"))))) return false;
    await request(`${ROOT}/sign-in`, new URLSearchParams({ token: token.value, next: "/session" }));
    token.value = "";
  }
  return true;
}

/** The form that has passed the checks below, and is now left to the browser. @type {HTMLFormElement | null} */
let released = null;

/**
 * @param {HTMLFormElement} form
 * @param {HTMLButtonElement | null} button
 */
async function send(form, button) {
  if (!(await confirmed(button)) || !(await signedIn())) return;
  if (form.hasAttribute("data-in-place")) return sendInPlace(form, button);
  released = form;
  form.requestSubmit(button?.isConnected ? button : null);
  released = null;
  // Against a double click. It wears off, since the user may stop the page from loading.
  await sleep(REFRESH_MS);
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.getAttribute("method") !== "post" || form === released || form.matches(".outside form, .account")) return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  await attempt(() => send(form, /** @type {HTMLButtonElement | null} */ (event.submitter)));
  form.ariaBusy = null;
});

document.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[data-load]");
  if (!(link instanceof HTMLAnchorElement)) return;
  event.preventDefault();
  attempt(() => load(link));
});

document.addEventListener("pointerdown", dragRange);
document.addEventListener("dragstart", (event) => {
  if (event.target instanceof Element && event.target.closest("[data-range]")) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof Element && target.matches("[data-submit]")) target.closest("form")?.requestSubmit();
});

for (const zones of document.querySelectorAll("select[data-zones]")) {
  const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
  if (![...zones.children].some((option) => option.textContent === timeZone)) zones.append(new Option(timeZone));
}

document.getElementById("back")?.addEventListener("click", () => history.back());

// A table of names and values always ends in a blank row.
document.addEventListener("input", ({ target }) => {
  const row = target instanceof Element && target.closest(".pair");
  if (!row || row.nextElementSibling?.matches(".pair")) return;
  const blank = /** @type {Element} */ (row.cloneNode(true));
  for (const control of blank.children) Object.assign(control, { value: "" });
  row.after(blank);
});

// The tester shows an edit working before it is saved, which makes it easy to leave too early.
const definition = document.getElementById("definition");
definition?.addEventListener("input", () => definition.classList.add("unsaved"));
addEventListener("beforeunload", (event) => {
  if (definition?.matches("body:not(.read-only, .operator) .unsaved:not([aria-busy])")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const modified = event.ctrlKey || event.metaKey;
  const search = document.querySelector("input[type=search]");
  if (key === "Enter" && modified && target instanceof HTMLTextAreaElement) {
    // Not `target.form`: the tester's sample belongs to a form that it lies outside of, and must not save it.
    target.closest("form")?.requestSubmit();
  } else if (key === "/" && !modified && search instanceof HTMLInputElement) {
    if (target instanceof Element && target.matches("input, textarea, select")) return;
    event.preventDefault();
    search.focus();
    search.select();
  }
});

for (const region of document.querySelectorAll("[data-inquiry]")) inquire(/** @type {HTMLElement} */ (region));
/** @type {HTMLElement | null} */ (document.querySelector(AT_FAULT))?.focus();
document.querySelectorAll("a[data-more]").forEach((link) => pager.observe(link));
attempt(loadDeferred);
keepLive();
