import { action, api, badge, bits, chart, h, moment, packets, plainPage, redraw, section, share, span, table, tile } from "../ui.js";
import { changeTable } from "./changes.js";

export const PAGE = 50;

export const pager = (name, skip, shown) => h("p", { class: "row" },
  skip > 0 && h("a", { href: `#/${name}?skip=${Math.max(skip - PAGE, 0)}` }, "Newer"),
  shown === PAGE && h("a", { href: `#/${name}?skip=${skip + PAGE}` }, "Older"));

export const incidentTable = (rows, empty, csvName) => table(rows, {
  Incident: (i) => h("a", { href: `#/incidents/${encodeURIComponent(i.id)}`, "data-key": i.id }, i.id),
  Target: (i) => i.target + (i.direction === "outbound" ? " (outbound)" : ""),
  Vectors: (i) => i.vectors.join(", "), Began: (i) => moment(i.detected_at),
  Peak: (i) => `${packets(i.peak_pps)}, ${bits(i.peak_bps)}`, State: (i) => badge(i.ended_at ? "over" : "open"),
}, empty, csvName);

export const incidents = plainPage("Incidents", async (query) => {
  const skip = Number(query.get("skip")) || 0;
  const [rows, surges] = await Promise.all([api(`incidents?limit=${PAGE}&skip=${skip}`), api("surges?limit=10")]);
  return [
    section(null, incidentTable(rows, "No incident so far.", "incidents"), pager("incidents", skip, rows.length)),
    section("Surges: unusual volume with nothing wrong in its shape", table(surges, {
      When: (s) => moment(s.detected_at), Address: (s) => s.target, Direction: (s) => s.direction,
      Peak: (s) => packets(s.peak_pps), Usually: (s) => packets(s.usual_pps),
    }, "None so far.")),
  ];
});

export function incident(main, identifier) {
  const [head, tiles, rest] = [h("div", { class: "row spread" }), h("div", { class: "tiles" }), h("div", { class: "stack" })];
  const plot = chart({ "All traffic": "accent", Flood: "bad", Usual: "dim" }, packets), path = `incidents/${encodeURIComponent(identifier)}`;
  main.append(head, tiles, section("Packets a second, against the baseline", plot), rest);
  const dismiss = () => api(`${path}/dismiss`, {}).then(() => "Its changes are withdrawn, and its traffic is learned as normal.");
  return async () => {
    const [found, changes] = await Promise.all([api(path), api(`${path}/changes`)]);
    const way = found.direction === "inbound" ? "against" : "from";
    redraw(head, h("h1", null, `${found.id}: ${found.vectors.join(", ")} ${way} ${found.target} `, badge(found.ended_at ? "over" : "open")),
      action("Not an attack", found.id, dismiss));
    redraw(tiles, tile("Began", new Date(found.detected_at * 1000).toLocaleTimeString()), tile("Lasted", span((found.last_seen ?? found.detected_at) - found.detected_at)),
      tile("Peak", packets(found.peak_pps)), tile("Peak volume", bits(found.peak_bps)), tile("Usually", packets(found.usual_pps)));
    plot.show([...[0, 1, 2].map((column) => found.timeline.map((point) => point[column])), found.timeline.map(() => found.usual_pps)]);
    const profile = table(Object.entries(found.profile), {
      Field: ([name]) => name, "Commonest values": ([, values]) => Object.entries(values).map(([value, part]) => `${value} (${share(part)})`).join(", ") || "spread widely",
    }, "No packets were sampled.");
    redraw(rest, section("Rules", changeTable(changes, "No rule was proposed.")),
      h("div", { class: "columns" }, section("What the flood looks like", profile), section("Why it is a flood", found.evidence.map((line) => h("p", null, line)))));
  };
}
