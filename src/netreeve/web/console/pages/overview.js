import { action, api, badge, bits, chart, count, h, notice, packets, redraw, section, span, table, tile } from "../ui.js";
import { awaitsApproval, changeTable } from "./changes.js";
import { incidentTable } from "./incidents.js";

const MOST_SHOWN = 50;

async function withdrawAll() {
  if (!confirm("Withdraw every change? Auto mode then waits for approval until you resume it.")) return null;
  return `${(await api("withdraw-all", {})).withdrawn.length} changes were withdrawn.`;
}

function health({ flows, actuators, modes }) {
  const sources = table(flows.exporters.slice(0, MOST_SHOWN), {
    Exporter: (e) => e.address, Protocol: (e) => e.protocol, Records: (e) => count(e.records), Sampling: (e) => `1:${e.sampling_rate ?? 1}`,
    Heard: (e) => badge(`${span(flows.at - e.last_seen)} ago`, flows.at - e.last_seen < 90 ? "good" : "bad"),
  }, "No router has sent flows yet. `netreeve doctor` says why.");
  const acting = table(actuators, {
    Actuator: (a) => a.name, "In force": (a) => a.in_force, Health: (a) => (a.problem ? [badge("problem", "bad"), " ", a.problem] : badge("ok")),
  }, "No actuator is set up, so nothing can be changed.");
  const engines = h("p", { class: "dim" }, "Modes: ", Object.entries(modes).map(([name, mode]) => `${name} ${mode}`).join(", "));
  return h("div", { class: "columns" }, section("Sources", sources), section("Actuators", acting, engines));
}

export function overview(main) {
  const [top, rest] = [h("div", { class: "stack" }), h("div", { class: "stack" })];
  const plot = chart({ Inbound: "accent", Outbound: "good" }, bits);
  main.append(h("div", { class: "row spread" }, h("h1", null, "Overview"), action("Withdraw all", "", withdrawAll)),
    top, section("Traffic, last 15 minutes", plot), rest);
  return async () => {
    const [status, rates] = await Promise.all([api("status"), api("traffic/live")]);
    const waiting = status.changes.filter(awaitsApproval), others = status.changes.filter((change) => !awaitsApproval(change));
    redraw(top,
      Object.values(status.alerts).map((text) => notice(text, "warn")),
      status.paused && notice(["Auto mode is paused. ", action("Resume", "", () => api("resume", {}))], "warn"),
      h("div", { class: "tiles" },
        tile("Inbound", bits(status.flows.inbound_bps)), tile("Inbound packets", packets(status.flows.inbound_pps)),
        tile("Open incidents", status.incidents.length, status.incidents.length ? "bad" : ""),
        tile("Awaiting approval", waiting.length, waiting.length ? "warn" : "")),
      waiting.length > 0 && section("Awaiting approval", changeTable(waiting.slice(0, MOST_SHOWN))));
    plot.show([rates.times, rates.inbound_bps, rates.outbound_bps]);
    redraw(rest,
      section("Open incidents", incidentTable(status.incidents, "Nothing is under attack.")),
      section(`Changes${others.length > MOST_SHOWN ? `, ${MOST_SHOWN} of ${others.length}` : ""}`, changeTable(others.slice(0, MOST_SHOWN), "Nothing is changed.")),
      health(status));
  };
}
