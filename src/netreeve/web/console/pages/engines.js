// The pages that list one engine's state.
import { action, api, badge, bits, h, moment, notice, packets, plainPage, section, share, span, table, tile } from "../ui.js";

const MOST_SHOWN = 200;
const ms = (seconds) => (seconds == null ? "–" : `${(seconds * 1000).toFixed(0)} ms`);
const columns = (...sections) => h("div", { class: "columns" }, sections);

export const clients = plainPage("Clients", async () => {
  const state = await api("clients/state"), held = (verdict) => state.clients.filter((c) => c.verdict === verdict && !c.spared).length;
  return [
    h("div", { class: "tiles" }, tile("Requests a second", state.load.toFixed(0)), tile("Throttled", held("throttle")), tile("Blocked", held("block"))),
    section("Held back", table(state.clients.slice(0, MOST_SHOWN), {
      Client: (c) => c.client, Verdict: (c) => (c.spared ? badge(`spared: ${c.spared}`) : badge(c.verdict)), Why: (c) => c.reason,
      Since: (c) => moment(c.at), Until: (c) => moment(c.until),
    }, "Every client behaves.", "clients")),
    section("Logs", table(state.logs, {
      Log: (log) => log.log, Requests: (log) => log.requests, Unparsed: (log) => log.unparsed, "First unparsed": (log) => log.first_unparsed,
    }, "No log is followed.")),
  ];
});

export const paths = plainPage("Paths", async () => {
  const state = await api("overlay"), safe = state.safe_seconds_left > 0;
  const toggle = action(safe ? "End safe mode" : "Safe mode for 5 minutes", "", () => api("overlay/safe-mode", { seconds: safe ? 0 : 300 }));
  return [
    safe && notice(`Safe mode: agents keep to their remembered routes for ${span(state.safe_seconds_left)} more.`, "warn"),
    section("Routes in use", table(state.routes.slice(0, MOST_SHOWN), {
      From: (r) => r.source, To: (r) => r.destination, Class: (r) => r.class, Path: (r) => r.path.join(" → ") || "not steered",
      Cost: (r) => r.cost?.toFixed(1), Switches: (r) => r.switches,
    }, "No agent has reported a route.")),
    columns(
      section("Links", table(state.links.slice(0, MOST_SHOWN), {
        Link: (l) => `${l.source} → ${l.target}`, State: (l) => (!l.alive ? badge("dead", "bad") : l.loss > 0.02 ? badge("lossy", "warn") : badge("ok")),
        Delay: (l) => `${l.delay_ms.toFixed(1)} ms`, Loss: (l) => share(l.loss), Available: (l) => bits(l.available_bps),
      }, "No link has been measured.")),
      section("Agents", table(state.agents, {
        Agent: (a) => a.node, State: (a) => (a.heard ? badge("ok") : badge("silent", "bad")), Note: (a) => a.problem ?? a.safe_mode,
      }), h("p", null, toggle))),
  ];
});

const setting = (s) => s && `${s.service_class}, wakes every ${ms(s.sleep)}, ${s.retries} retries`;

export const devices = plainPage("Devices and services", async () => {
  const [gateway, listed] = await Promise.all([api("services"), api(`services/devices?limit=${MOST_SHOWN}`)]);
  return [
    section("Services", table(gateway.services, {
      Service: (s) => s.name, Active: (s) => `${s.active} of ${s.devices}`,
      "Delay (95%)": (s) => `${ms(s.measured.delay_p95)} of ${ms(s.delay_target)}`, Loss: (s) => `${share(s.measured.loss)} of ${share(s.loss_target)}`,
      Targets: (s) => (s.measured.met == null ? badge("no readings") : s.measured.met ? badge("met", "good") : badge("missed", "bad")),
      "In force": (s) => setting(s.in_force) ?? `${s.service_class}, the devices' own settings`,
      "Simulated life": (s) => (s.recommended.lifetime_years ? `${s.recommended.lifetime_years.toFixed(1)} years` : s.recommended.why_none),
    }, "No service is set up.")),
    section("Devices", table(listed, {
      Device: (d) => d.device.id, Service: (d) => d.device.service, Protocol: (d) => d.device.protocol,
      Heard: (d) => (d.silent_for == null ? "never" : `${span(d.silent_for)} ago`), Battery: (d) => (d.battery == null ? "–" : share(d.battery / 100)),
    }, "No device is registered. Add one with `netreeve devices add`.", "devices")),
  ];
});

export const learner = plainPage("Learner", async () => {
  const [routers, questions] = await Promise.all([api("learner/routers"), api("learner/questions")]);
  const answer = (q, label, attack) => action(label, q.id, () => api(`learner/questions/${encodeURIComponent(q.id)}`, { attack }).then(() => "Noted."));
  return [
    section("Routers", table(routers.slice(0, MOST_SHOWN), {
      Router: (r) => r.name, Input: (r) => r.problem ?? `${r.protocol}, ${r.samples} samples`, Usually: (r) => packets(r.usual_pps),
      Flood: (r) => (r.flood ? [badge("flood", "bad"), " ", r.flood.message] : badge("none")),
      Health: (r) => (r.health.length ? r.health.map((trouble) => h("div", null, trouble.message)) : badge("ok")),
      Model: (r) => (r.model ? `${r.model.kind}, recall ${share(r.model.recall)}` : "not trained yet"),
      "": (r) => r.can_roll_back && action("Roll back", r.name, () => api(`learner/routers/${encodeURIComponent(r.name)}/rollback`, {})),
    }, "No router is set up.")),
    section("Questions whose answers would teach most", table(questions, {
      Router: (q) => `${q.router} ${q.interface}`, When: (q) => moment(q.at), Seen: (q) => q.seen,
      "": (q) => [answer(q, "Attack", true), answer(q, "Not an attack", false)],
    }, "The learner has no question.")),
  ];
});
