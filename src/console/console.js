// Keeps the parts marked `data-live` current, and copies text. Every page works without it.

const PAUSE_MS = 2000;

/**
 * Replaces a part, and leaves the reader's focus, selection and open folds as they were.
 * @param {Element} part
 * @param {Element} fresh
 */
function replace(part, fresh) {
  const selection = getSelection();
  if (selection && !selection.isCollapsed && part.contains(selection.anchorNode)) return;
  for (const fold of fresh.querySelectorAll("details")) {
    fold.open = document.getElementById(fold.id)?.hasAttribute("open") ?? false;
  }
  if (part.innerHTML === fresh.innerHTML || part.querySelector(":active")) return;
  const focused = part.querySelector(":focus")?.id;
  const scrolled = part.querySelector(".scroll")?.scrollLeft ?? 0;
  part.replaceChildren(...fresh.childNodes);
  part.querySelector(".scroll")?.scrollTo({ left: scrolled });
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/** @returns {Promise<boolean>} Whether the gateway answered with the page. */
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

/** @param {HTMLInputElement} toggle */
async function follow(toggle) {
  const began = performance.now();
  if (toggle.checked && !document.hidden) {
    const hasAnswered = await update().catch(() => false);
    document.getElementById("offline")?.toggleAttribute("hidden", hasAnswered);
  }
  // A query that is slow is repeated less often.
  setTimeout(follow, Math.max(PAUSE_MS, 5 * (performance.now() - began)), toggle);
}

const toggle = document.getElementById("live");
if (toggle instanceof HTMLInputElement) {
  setTimeout(follow, document.querySelector("[data-live=at-once]") ? 0 : PAUSE_MS, toggle);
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
