// Refreshes the elements marked `data-live`, and enables the copy buttons.
// Every page also works without this script.

const POLL_INTERVAL_MS = 2000;

/**
 * Replaces the content of a live element. The reader's focus, selection and open `<details>` stay.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && part.contains(selection.anchorNode)) return;
  for (const details of fresh.querySelectorAll("details")) {
    details.open = document.getElementById(details.id)?.hasAttribute("open") ?? false;
  }
  if (part.innerHTML === fresh.innerHTML || part.querySelector(":active")) return;
  const focused = part.querySelector(":focus")?.id;
  const scrolled = part.querySelector(".scroll")?.scrollLeft ?? 0;
  part.replaceChildren(...fresh.childNodes);
  part.querySelector(".scroll")?.scrollTo({ left: scrolled });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * Fetches the page again and updates its live elements.
 * @returns {Promise<boolean>} Whether the gateway answered with the page.
 */
async function update() {
  const url = new URL(location.href);
  url.searchParams.set("live", "1");
  const response = await fetch(url, { redirect: "manual" });
  const hasLostAccess = [401, 403].includes(response.status) || response.type === "opaqueredirect";
  if (hasLostAccess) location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) replace(part, fresh);
  }
  return response.ok;
}

/**
 * Updates the page repeatedly, while the "Live" checkbox is checked and the tab is visible.
 * @param {HTMLInputElement} toggle
 */
async function poll(toggle) {
  const began = performance.now();
  if (toggle.checked && !document.hidden) {
    const hasAnswered = await update().catch(() => false);
    document.getElementById("offline")?.toggleAttribute("hidden", hasAnswered);
  }
  // A query that is slow is repeated less often.
  setTimeout(poll, Math.max(POLL_INTERVAL_MS, 5 * (performance.now() - began)), toggle);
}

const toggle = document.getElementById("live");
if (toggle instanceof HTMLInputElement) {
  setTimeout(poll, document.querySelector("[data-live=at-once]") ? 0 : POLL_INTERVAL_MS, toggle);
}

for (const button of document.querySelectorAll("button")) {
  const source = button.dataset.copy && document.getElementById(button.dataset.copy);
  if (!source || !navigator.clipboard) continue;
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(source.textContent ?? "");
    button.textContent = button.dataset.done ?? "";
  });
}
