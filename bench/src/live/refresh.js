// Swaps in fresh readings every second, and posts the controls. The server renders and escapes all, so nothing is built here.
const [notice, paused, refusal] = ["notice", "paused", "refusal"].map((id) => document.getElementById(id));
const title = document.title;
const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
let shownAt = new Date();
let asked = 0;

function show(html) {
  const [parts, freshParts] = [document, new DOMParser().parseFromString(html, "text/html")].map(liveParts);
  // Another kind of server has been started on this port.
  if (parts.length !== freshParts.length) return location.reload();
  const [selection, focused] = [getSelection(), document.activeElement.id];
  parts.forEach((part, index) => {
    // Replacing text would unselect it, so a section waits for as long as some of it is selected.
    const isSelected = !selection.isCollapsed && selection.containsNode(part, true);
    part.classList.toggle("frozen", isSelected);
    if (!isSelected && part.innerHTML !== freshParts[index].innerHTML) part.replaceChildren(...freshParts[index].childNodes);
  });
  document.getElementById(focused)?.focus({ preventScroll: true });
  shownAt = new Date();
}

async function refresh() {
  const turn = ++asked;
  let answered = true;
  try {
    const reply = await fetch(".", { signal: AbortSignal.timeout(3000) });
    if (!reply.ok) throw new Error(reply.statusText);
    const html = await reply.text();
    // An older answer would put a control back where it was.
    if (!paused.checked && turn === asked) show(html);
  } catch {
    answered = false;
  }
  const trouble = answered ? "Paused" : "No answer from the server";
  const text = `${trouble}. These figures are from ${shownAt.toLocaleTimeString()}.`;
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = answered && !paused.checked;
  document.title = notice.hidden ? title : `${trouble}: ${title}`;
  document.body.classList.toggle("offline", !answered);
  for (const controls of document.querySelectorAll("fieldset")) controls.disabled = !answered;
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, 1000);
}
keepRefreshing();

async function post(control, value) {
  paused.checked = false;
  if (!getSelection().isCollapsed) getSelection().removeAllRanges();
  try {
    const reply = await fetch(`controls/${control.id}?to=${encodeURIComponent(value)}`, { method: "POST" });
    refusal.textContent = reply.ok ? "" : `Nothing was changed: ${(await reply.json()).error}.`;
  } catch {
    refusal.textContent = "Nothing was changed: the server did not answer.";
  }
  refusal.hidden = !refusal.textContent;
  // The server's markup has the values that are in force, so a refused one does not stay on show.
  if (!refusal.hidden) control.form?.reset();
  await refresh();
}

const controls = document.getElementById("controls");
controls.addEventListener("submit", (event) => event.preventDefault());
controls.addEventListener("click", ({ target }) => target.matches("button") && post(target, target.value));
controls.addEventListener("change", ({ target }) =>
  post(target, target.type === "checkbox" ? (target.checked ? "on" : "off") : target.value));

// The server keeps the answer, and the next reading shows it. A failure shows as that reading's own.
document.getElementById("ask").addEventListener("click", () => {
  paused.checked = false;
  fetch("investigate").then(refresh, refresh);
});
