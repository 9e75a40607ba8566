// Swaps in fresh readings every second. The server renders and escapes them, so nothing is built here.
const [readings, offline, paused] = ["readings", "offline", "paused"].map((id) => document.getElementById(id));

async function refresh() {
  try {
    if (!paused.checked && !document.hidden) {
      const reply = await fetch("readings", { signal: AbortSignal.timeout(5000) });
      if (!reply.ok) throw new Error(reply.statusText);
      readings.innerHTML = await reply.text();
      readings.dataset.refreshed = new Date().toLocaleTimeString();
      offline.hidden = true;
    }
  } catch {
    offline.textContent = `No answer from the server since ${readings.dataset.refreshed ?? "the page was loaded"}`;
    offline.hidden = false;
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
