// Routing and refreshing. A page is a function that fills <main> and returns another that brings it up to date.
import { api, h, notice, redraw } from "./ui.js";
import { clients, devices, learner, paths } from "./pages/engines.js";
import { incident, incidents } from "./pages/incidents.js";
import { journal } from "./pages/journal.js";
import { overview } from "./pages/overview.js";
import { traffic } from "./pages/traffic.js";
import { twin } from "./pages/twin.js";

const PAGES = { overview, incidents, twin, traffic, clients, paths, devices, learner, journal };
const POLL_MS = 2000, SOONEST_MS = 300;
const main = document.querySelector("main"), live = document.getElementById("live");
let current, timer;

async function refresh() {
  const page = current;
  clearTimeout(timer);
  if (page.busy) { page.again = true; return; }
  page.busy = true;
  try {
    if (!document.hidden) await page.update();
    redraw(page.problem);
  } catch (error) {
    redraw(page.problem, notice(error.message, / is off/.test(error.message) ? "" : "bad"));
  }
  if (page === current) timer = setTimeout(refresh, page.again ? SOONEST_MS : POLL_MS);
  page.busy = page.again = false;
}

function open() {
  const [path, query] = location.hash.slice(2).split("?"), [wanted, identifier] = path.split("/");
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "overview", title = (text) => text[0].toUpperCase() + text.slice(1);
  document.querySelector("nav").replaceChildren(
    ...Object.keys(PAGES).map((key) => h("a", { href: `#/${key}`, "aria-current": key === name && "page" }, title(key))));
  document.querySelector("[aria-current]").scrollIntoView({ inline: "center", block: "nearest" });
  document.title = `${title(name)} · netreeve`;
  dispatchEvent(new Event("leaving"));
  main.replaceChildren();
  const update = name === "incidents" && identifier ? incident(main, identifier) : PAGES[name](main, new URLSearchParams(query));
  current = { update, problem: h("div", { class: "stack", role: "alert" }) };
  main.firstChild.after(current.problem);
  refresh();
}

// A browser opens only six connections to one server, so a hidden tab gives its stream back.
let soon, events;
function listen() {
  events?.close();
  if (document.hidden) return;
  events = new EventSource("/api/events");
  events.onmessage = () => { soon ??= setTimeout(() => { soon = null; refresh(); }, SOONEST_MS); };
  events.onopen = () => Object.assign(live, { textContent: "live", className: "badge good" });
  events.onerror = () => Object.assign(live, { textContent: "not connected", className: "badge bad" });
}
document.addEventListener("visibilitychange", () => { listen(); refresh(); });
listen();

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;
document.getElementById("theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = dark ? "light" : "dark";
  open();
};
document.getElementById("sign-out").onclick = () => api("sign-out", {}).then(() => location.assign("/sign-in"));
addEventListener("hashchange", () => { open(); main.focus({ preventScroll: true }); });
addEventListener("stale", refresh);
open();
