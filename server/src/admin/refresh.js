// Swaps in fresh readings every second. The server renders and escapes them, so nothing is built here.
const [notice, paused, buttons, refusal] = ["notice", "paused", "buttons", "refusal"].map((id) => document.getElementById(id));
const title = document.title;
let shownAt = new Date();

function show(html) {
  const selection = getSelection();
  for (const fresh of new DOMParser().parseFromString(html, "text/html").body.children) {
    const section = document.getElementById(fresh.id);
    // Replacing text would unselect it, so a section waits for as long as some of it is selected.
    const isSelected = !selection.isCollapsed && selection.containsNode(section, true);
    section.classList.toggle("frozen", isSelected);
    if (!isSelected && section.innerHTML !== fresh.innerHTML) section.replaceChildren(...fresh.childNodes);
  }
  const running = document.querySelector("[data-running]")?.dataset.running;
  for (const button of buttons?.children ?? []) button.ariaPressed = button.value === running;
  shownAt = new Date();
}

async function refresh() {
  let answered = true;
  try {
    const reply = await fetch("readings", { signal: AbortSignal.timeout(3000) });
    if (!reply.ok) throw new Error(reply.statusText);
    const html = await reply.text();
    if (!paused.checked) show(html);
  } catch {
    answered = false;
  }
  const trouble = answered ? "Paused" : "No answer from the server";
  const text = `${trouble}. These figures are from ${shownAt.toLocaleTimeString()}.`;
  if (notice.textContent !== text) notice.textContent = text;
  notice.hidden = answered && !paused.checked;
  document.title = notice.hidden ? title : `${trouble}: ${title}`;
  document.body.classList.toggle("offline", !answered);
  if (buttons) buttons.disabled = !answered;
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, 1000);
}
keepRefreshing();

buttons?.addEventListener("click", async ({ target }) => {
  if (!target.matches("button")) return;
  paused.checked = false;
  getSelection().removeAllRanges();
  try {
    const reply = await fetch(`experiments/${target.value}`, { method: "POST" });
    refusal.textContent = reply.ok ? "" : `Nothing was started: ${(await reply.json()).error}`;
  } catch {
    refusal.textContent = "Nothing was started: the server did not answer.";
  }
  refusal.hidden = !refusal.textContent;
  await refresh();
});

// The server keeps the answer, and the next reading shows it. A failure shows as that reading's own.
document.getElementById("ask").addEventListener("click", () => {
  paused.checked = false;
  fetch("investigate").then(refresh, refresh);
});
