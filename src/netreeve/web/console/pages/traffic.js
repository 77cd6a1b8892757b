// Every filter is in the URL, so that a view can be shared.
import { api, bits, bytes, chart, count, field, form, h, redraw, section, select, share, table } from "../ui.js";

const PERIODS = { 900: "15 minutes", 3600: "1 hour", 86400: "1 day", 604800: "7 days", 2592000: "30 days", 7776000: "90 days" };
const GROUPS = { host: "Our hosts", prefix: "Our prefixes", port: "Ports", remote: "Remote networks" };
const FILTER_OF = { host: "prefix", prefix: "prefix", remote: "remote", port: "port" };
const RELOAD_MS = 30_000;

export function traffic(main, query) {
  const chosen = { seconds: "3600", by: "host", direction: "inbound", ...Object.fromEntries(query) };
  const address = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  const input = (name, placeholder) => h("input", { name, placeholder, value: chosen[name], size: 14 });
  const local = (seconds) => seconds && new Date(seconds * 1000 - new Date(seconds * 1000).getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
  const plot = chart({ Traffic: "accent" }, bits), top = h("div");
  const show = (values) => { location.hash = `#/traffic?${address({ ...values, until: values.until && Date.parse(values.until) / 1000 })}`; };
  main.append(h("h1", null, "Traffic"),
    section(null, form(show,
      field("Period", select("seconds", PERIODS, chosen.seconds)),
      field("Ending (empty: now)", h("input", { name: "until", type: "datetime-local", value: local(Number(chosen.until)) || null })),
      field("Direction", select("direction", { inbound: "Inbound", outbound: "Outbound" }, chosen.direction)),
      field("Top", select("by", GROUPS, chosen.by)), field("Our prefix", input("prefix", "any")),
      field("Remote prefix", input("remote", "any")), field("Port", input("port", "any")), h("button", { class: "primary" }, "Show"))),
    section(null, plot), section(GROUPS[chosen.by], top));
  let loaded = -Infinity;
  return async () => {
    if (performance.now() - loaded < RELOAD_MS) return;
    const found = await api(`traffic?${address(chosen)}`);
    loaded = found.top.length ? performance.now() : loaded;
    plot.show([found.times, found.bps]);
    const narrowed = (row) => h("a", { href: `#/traffic?${address({ ...chosen, [FILTER_OF[chosen.by]]: row.value })}` }, row.name);
    redraw(top, table(found.top, {
      Name: (row) => (row.value ? narrowed(row) : row.name), Volume: (row) => bytes(row.bytes), Packets: (row) => count(row.packets),
      Share: (row) => [h("meter", { value: row.bytes / found.bytes }), share(row.bytes / found.bytes)],
    }, "No traffic is stored for this period and these filters.", "traffic"));
  };
}
