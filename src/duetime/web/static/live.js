// Keeps a page up to date by fetching it again and changing only what differs,
// so that focus, scrolling, open panels and what has been typed all stay.

const PATIENCE_MS = 20000;
const connection = document.getElementById("connection");
const ticks = () => [...document.querySelectorAll("input[name=job_id]")];
let isPressing = false;

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // Text is paired last, since moving an element to make room for it would drop its focus.
  const spare = Map.groupBy(old.children, keyOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (let [kept, node] of pairs) {
    if (node.nodeType === Node.TEXT_NODE && next?.nodeType === Node.TEXT_NODE) kept = next;
    while (kept && next !== kept && next?.nodeType === Node.TEXT_NODE) {
      next = next.nextSibling;
      next ? next.previousSibling.remove() : old.lastChild.remove();
    }
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

// Rows must not move under somebody who is choosing among them.
const isHeld = () => isPressing || !getSelection().isCollapsed || ticks().some((box) => box.checked);

function warn(text) {
  connection.hidden = !text;
  if (connection.textContent !== text) connection.textContent = text;
  document.body.classList.toggle("stale", Boolean(text));
}

async function refresh() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.status === 401) return location.reload();
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!response.ok && !document.getElementById("problem")) {
    return warn(`This page is out of date. ${fresh.getElementById("problem").textContent}`);
  }
  warn("");
  if (isHeld()) return;
  for (const id of ["top", "main"]) morph(document.getElementById(id), fresh.getElementById(id));
  document.title = fresh.title;
  document.body.dataset.refresh = fresh.body.dataset.refresh;
}

async function keepFresh() {
  while (document.body.dataset.refresh) {
    await new Promise((wake) => setTimeout(wake, document.body.dataset.refresh * 1000));
    if (document.hidden) continue;
    await refresh().catch(() =>
      warn("This page is out of date: the dashboard does not answer. Check that it is running."),
    );
  }
}

addEventListener("pointerdown", () => (isPressing = true));
for (const type of ["pointerup", "pointercancel", "contextmenu"]) {
  addEventListener(type, () => (isPressing = false));
}
addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  else document.body.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => document.body.removeAttribute("aria-busy"));
addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-all]")) for (const box of ticks()) box.checked = target.checked;
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea")) return;
  event.preventDefault();
  search.focus();
});

keepFresh();
