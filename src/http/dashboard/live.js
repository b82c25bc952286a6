// Keeps the page current: fetches it again, and changes only what differs, so that focus, typed
// text, a selection and the scroll position stay. It says "live" only while that works.

import { keepLogs } from "./logs.js";

const INTERVAL_MS = 1500;
const PATIENCE_MS = 5000;

/**
 * Two nodes are the same thing at two times if this is equal. So a link never turns into another.
 * @param {Node} node
 */
function identity(node) {
  const key = node instanceof Element ? node.getAttribute("data-key") ?? node.getAttribute("href") : "";
  return `${node.nodeName} ${key}`;
}

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function patch(shown, fresh) {
  // A form holds what the reader is typing.
  if (shown instanceof HTMLFormElement || shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element)) {
    shown.nodeValue = fresh.nodeValue;
    return;
  }
  // A log has its lines from elsewhere.
  if (shown.hasAttribute("data-log")) return;
  // What the reader has folded or unfolded stays so.
  if (shown instanceof HTMLDetailsElement) fresh.toggleAttribute("open", shown.open);
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);
  patchChildren(shown, fresh);
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function patchChildren(shown, fresh) {
  const unmatched = Map.groupBy([...shown.childNodes], identity);
  const children = [...fresh.childNodes].map((child) => {
    const old = unmatched.get(identity(child))?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) gone.remove();

  // A node that is moved loses its focus, so those that are in order stay where they are.
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

/** @returns {Promise<string | undefined>} why the page could not be brought up to date */
async function refresh() {
  try {
    // Without the credentials that the address bar's URL may hold, which fetch refuses.
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("main");
    const shown = document.querySelector("main");
    if (!fresh || !shown || response.status >= 500) {
      return page.querySelector("#failure")?.textContent ?? `the worker answered with status ${response.status}`;
    }
    patch(shown, fresh);
  } catch {
    return "the worker does not answer";
  }
}

/**
 * @param {string} word
 * @param {string} tone
 * @param {string} warning
 */
function show(word, tone, warning) {
  const indicator = document.querySelector("#live");
  const outage = document.querySelector("#outage");
  if (!indicator || !outage) return;
  // Screen readers announce each change of these.
  if (indicator.textContent !== word) indicator.textContent = word;
  if (outage.textContent !== warning) outage.textContent = warning;
  indicator.className = `key ${tone}`;
  outage.toggleAttribute("hidden", !warning);
}

// A page that Back brings out of the browser's cache is old, and has what was typed for the next one.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  document.querySelector("form")?.reset();
  show("paused", "idle", "");
});

let currentAt = new Date();
if (!document.querySelector("#failure")) show("live", "good", "");
document.addEventListener("visibilitychange", keepLogs);
while (true) {
  keepLogs();
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  if (document.hidden) {
    show("paused", "idle", "");
    continue;
  }
  const trouble = await refresh();
  if (trouble) {
    show("stale", "bad", `This page is as it was at ${currentAt.toLocaleTimeString()}, because ${trouble}`);
  } else {
    currentAt = new Date();
    show("live", "good", "");
  }
}
