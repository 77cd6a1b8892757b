// Building blocks. Text only ever enters the page as text nodes.

export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = value;
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export async function api(path, body) {
  const options = body === undefined ? {} : { method: "POST", body: JSON.stringify(body) };
  const answer = await fetch("/api/" + path, options).catch(() => { throw new Error("netreeve does not answer."); });
  if (answer.status === 401) location.assign("/sign-in" + location.hash);
  const value = await answer.json().catch(() => ({ error: `netreeve answered ${answer.status}.` }));
  if (!answer.ok) throw new Error(value.error);
  return value;
}

function scaled(value, unit) {
  if (value == null) return "–";
  const step = Math.min(4, Math.max(0, Math.floor(Math.log10(Math.max(value, 1) / 0.9995) / 3)));
  return `${Number((value / 1000 ** step).toPrecision(3))} ${["", "k", "M", "G", "T"][step]}${unit}`;
}
export const bits = (value) => scaled(value, "bit/s");
export const packets = (value) => scaled(value, "pps");
export const bytes = (value) => scaled(value, "B");
export const count = (value) => scaled(value, "").replace(" ", "");
export const share = (value) => (value == null ? "unknown" : `${(100 * value).toFixed(value > 0 && value < 0.1 ? 1 : 0)}%`);
export const moment = (seconds) => (seconds ? new Date(seconds * 1000).toLocaleString([], { dateStyle: "short", timeStyle: "medium" }) : "–");
export const span = (s) => (s < 120 ? `${Math.max(s, 0).toFixed(0)} s` : s < 7200 ? `${(s / 60).toFixed(0)} min` : `${(s / 3600).toFixed(1)} h`);

const TONES = { active: "good", helped: "good", ok: "good", pending: "warn", throttle: "warn", open: "bad", harmed: "bad", block: "bad", "no-effect": "bad" };
export const badge = (text, tone = TONES[text]) => text && h("span", { class: `badge ${tone ?? ""}` }, text);
export const notice = (text, tone = "") => h("p", { class: `notice ${tone}` }, text);
export const tile = (label, value, tone = "") => h("div", { class: `tile ${tone}` }, h("span", null, label), h("b", null, value));
export const section = (title, ...content) => h("section", null, title && h("h2", null, title), content);
export const gauge = (value) => [h("meter", { value, high: 0.9, low: 0.7, optimum: 0 }), share(value)];
export const field = (label, input) => h("label", null, label, input);
export const select = (name, choices, chosen) =>
  h("select", { name }, Object.entries(choices).map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

let toastTimer;
export function toast(text, tone) {
  const box = Object.assign(document.getElementById("toast"), { textContent: text, className: `notice ${tone}`, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { box.hidden = true; }, 7000);
}

/** Runs `work`, shows its error or the text that it returns, and has the page drawn again. */
export async function attempt(work) {
  try {
    const said = await work();
    if (typeof said === "string") toast(said, "good");
  } catch (error) { toast(error.message, "bad"); }
  dispatchEvent(new Event("stale"));
}

export const action = (label, key, work, kind) =>
  h("button", { type: "button", class: kind, "data-key": `${label} ${key}`, "aria-label": `${label} ${key}`.trim(), onclick: () => attempt(work) }, label);

export const form = (submit, ...content) =>
  h("form", { onsubmit(event) { event.preventDefault(); attempt(() => submit(Object.fromEntries(new FormData(this)))); } }, content);

/** `columns` maps each heading to a function of the row. Where they are many, a phone shows each row as a card. */
export function table(rows, columns, empty, csvName) {
  if (!rows.length) return h("p", { class: "empty" }, empty);
  const entries = Object.entries(columns);
  const element = h("table", { class: entries.length > 3 ? "wide" : null },
    h("thead", null, h("tr", null, entries.map(([heading]) => h("th", { scope: "col" }, heading)))),
    h("tbody", null, rows.map((row) => h("tr", null, entries.map(([heading, cell]) => h("td", { "data-label": heading }, cell(row)))))));
  return [h("div", { class: "scroll" }, element), csvName && action("Export CSV", csvName, () => download(element, csvName), "quiet")];
}

function download(element, name) {
  // A leading apostrophe keeps a spreadsheet from running the cell.
  const quoted = (cell) => `"${cell.textContent.replace(/^\s*[=+\-@\t\r]/, "'$&").replaceAll('"', '""')}"`;
  const text = [...element.rows].map((row) => [...row.cells].map(quoted).join(",")).join("\r\n");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  h("a", { href, download: `${name}.csv` }).click();
  URL.revokeObjectURL(href);
}

/** Replaces an element's content, unless nothing has changed, and keeps the focus and what was unfolded. */
export function redraw(element, ...content) {
  const fresh = h("div", null, content), focused = document.activeElement?.dataset.key;
  const opened = new Set([...element.querySelectorAll("details[open] > summary")].map((summary) => summary.dataset.key));
  for (const summary of fresh.querySelectorAll("summary")) summary.parentNode.open = opened.has(summary.dataset.key);
  if (fresh.innerHTML === element.innerHTML) return;
  element.replaceChildren(...fresh.childNodes);
  if (focused) [...element.querySelectorAll("[data-key]")].find((other) => other.dataset.key === focused)?.focus();
}

export function colour(name) {
  const probe = document.body.appendChild(h("i"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

/** A time chart. `series` maps each label to a colour's name. Returns the element, whose `show` takes the columns. */
export function chart(series, format) {
  const element = h("div");
  const axis = { stroke: colour("dim"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  const lines = Object.entries(series).map(([label, name], index) => ({
    label, stroke: colour(name), width: 2, points: { show: false }, value: (_, value) => format(value),
    fill: index ? null : colour(name).replace(")", ", 0.12)"), dash: name === "dim" ? [6, 4] : null,
  }));
  const plot = new uPlot({
    width: 300, height: 210, series: [{}, ...lines], scales: { y: { range: (_, low, high) => [0, (high || 1) * 1.08] } },
    axes: [{ ...axis, space: 60 }, { ...axis, size: 88, values: (_, ticks) => ticks.map(format) }],
  }, [[], ...lines.map(() => [])], element);
  const sizes = new ResizeObserver(() => {
    if (element.isConnected) plot.setSize({ width: element.clientWidth, height: 210 });
    else { sizes.disconnect(); plot.destroy(); }
  });
  sizes.observe(element);
  return Object.assign(element, { show: (columns) => plot.setData(columns) });
}

/** A page that is simply drawn anew from one function. */
export const plainPage = (title, draw) => (main, query) => {
  const body = h("div", { class: "stack" });
  main.append(h("h1", null, title), body);
  return async () => redraw(body, await draw(query));
};
