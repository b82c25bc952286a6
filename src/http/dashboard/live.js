// Keeps the page current: fetches it again, and changes only what differs, so that focus, typed
// text and the scroll position stay.

const INTERVAL_MS = 1500;

/**
 * @param {Node} shown
 * @param {Node} fresh
 */
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  if (!(shown instanceof Element && fresh instanceof Element) || shown.tagName !== fresh.tagName) {
    shown.parentNode?.replaceChild(fresh, shown);
    return;
  }
  // What the reader has folded or unfolded stays so.
  if (shown instanceof HTMLDetailsElement) fresh.toggleAttribute("open", shown.open);
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) shown.setAttribute(name, value);

  const children = [...fresh.childNodes];
  while (shown.childNodes.length > children.length) shown.lastChild?.remove();
  children.forEach((child, at) => {
    const old = shown.childNodes[at];
    if (old) patch(old, child);
    else shown.append(child);
  });
}

/** @returns {Promise<boolean>} whether the worker answered */
async function refresh() {
  try {
    // Without the credentials that the address bar's URL may hold, which fetch refuses.
    const url = location.origin + location.pathname + location.search;
    const response = await fetch(url, { signal: AbortSignal.timeout(10_000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
    const shown = document.querySelector("main");
    if (!fresh || !shown) return false;
    if (getSelection()?.isCollapsed !== false) patch(shown, fresh);
    return true;
  } catch {
    return false;
  }
}

const indicator = document.querySelector("#live");
let live = true;
while (indicator) {
  const word = live ? "live" : "offline";
  if (indicator.textContent !== word) indicator.textContent = word;
  indicator.className = live ? "key good" : "key bad";
  await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
  if (!document.hidden) live = await refresh();
}
