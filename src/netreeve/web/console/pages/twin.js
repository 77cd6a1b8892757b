// Everything here happens on a copy of the twin: nothing on this page changes the network.
import { action, api, badge, bits, colour, field, form, gauge, h, notice, redraw, section, share, table } from "../ui.js";

const LARGE = 150, LISTED = 12, HOP = 150, READABLE = 0.45;

const graphs = async () => (await import("../vendor/cytoscape.esm.min.js")).default;
setTimeout(graphs, 1000); // so that the first look at the map does not wait for its library

/** Places nodes by their hop distances to a few far-apart pivots, which is fast at any size. */
function positions(nodes, circuits) {
  const index = new Map(nodes.map((name, i) => [name, i])), near = nodes.map(() => []);
  for (const { source, target } of circuits) { near[index.get(source)].push(index.get(target)); near[index.get(target)].push(index.get(source)); }
  function hops(start) {
    const found = nodes.map(() => Infinity), queue = [start];
    found[start] = 0;
    for (const at of queue) for (const next of near[at]) if (found[next] === Infinity) { found[next] = found[at] + 1; queue.push(next); }
    return found.map((value) => (value === Infinity ? found[queue.at(-1)] + 1 : value));
  }
  const farthest = (...lists) => nodes.map((_, i) => Math.min(...lists.map((list) => list[i]))).reduce((best, v, i, all) => (v > all[best] ? i : best), 0);
  const a = hops(farthest(hops(0))), b = hops(farthest(a)), c = hops(farthest(a, b)), d = hops(farthest(c)), taken = new Map();
  const places = nodes.map((_, i) => {
    const x = a[i] - b[i], y = c[i] - d[i], turn = taken.get(`${x} ${y}`) ?? 0, radius = 22 * Math.sqrt(turn);
    taken.set(`${x} ${y}`, turn + 1);
    return { x: 110 * x + radius * Math.cos(2.4 * turn), y: 60 * y + radius * Math.sin(2.4 * turn) + Math.sin(i) };
  });
  return nodes.length > LARGE ? places : relax(places, nodes.map((_, i) => hops(i)));
}

/** Stress majorisation: moves each node to where its distances on screen best match its hop counts. */
function relax(places, distances) {
  for (let round = 0; round < 150; round++) {
    places.forEach((place, i) => {
      let x = 0, y = 0, total = 0;
      places.forEach((other, j) => {
        if (i === j) return;
        const weight = distances[i][j] ** -2, scale = (HOP * distances[i][j]) / (Math.hypot(place.x - other.x, place.y - other.y) || 1);
        x += weight * (other.x + scale * (place.x - other.x)); y += weight * (other.y + scale * (place.y - other.y)); total += weight;
      });
      if (total) Object.assign(place, { x: x / total, y: y / total });
    });
  }
  return places;
}

/** Both directions of a link as one, with the busier's load. */
function asCircuits(links) {
  const circuits = new Map();
  for (const link of links) {
    const key = JSON.stringify([link.link, ...[link.source, link.target].sort()]), other = circuits.get(key);
    circuits.set(key, { ...((other?.utilisation ?? -1) >= (link.utilisation ?? 0) ? other : link), key, up: link.up && (other?.up ?? true) });
  }
  return [...circuits.values()];
}

/** Measuring text is most of the cost of a large map, so only what is in view and readable gets a label. */
function labelWhatIsNear(map) {
  const { x1, x2, y1, y2 } = map.extent(), inView = ({ x, y }) => x > x1 && x < x2 && y > y1 && y < y2;
  const near = map.zoom() < READABLE ? map.collection() : map.nodes().filter((node) => inView(node.position()));
  near.union(near.connectedEdges()).not(".near").addClass("near");
}

async function drawMap(container, nodes, circuits, look, onLink) {
  const cytoscape = await graphs(), places = positions(nodes, circuits), small = nodes.length <= LARGE;
  const map = cytoscape({
    container, maxZoom: 1.3, textureOnViewport: !small, autounselectify: true,
    elements: [
      ...nodes.map((name, i) => ({ data: { id: `node ${name}`, name }, position: places[i] })),
      ...circuits.map((c) => ({ data: { id: c.key, source: `node ${c.source}`, target: `node ${c.target}`, link: c.link, ...look(c) } })),
    ],
    layout: { name: "preset", padding: 24 },
    style: [
      { selector: "*", style: { color: colour("text"), "font-size": 13, "min-zoomed-font-size": 6, "text-background-color": colour("card"), "text-background-opacity": 1, "text-background-padding": 2 } },
      { selector: small ? "node" : "node.near", style: { label: "data(name)" } },
      { selector: small ? "edge" : "edge.near", style: { label: "data(label)" } },
      { selector: "node", style: { width: 18, height: 18, "background-color": colour("text"), "text-margin-y": -4 } },
      { selector: "edge", style: { width: 4, "line-color": "data(tone)", "curve-style": small ? "bezier" : "haystack" } },
      { selector: ".down", style: { "line-style": "dashed", width: 2 } },
      { selector: ".path", style: { "underlay-color": colour("accent"), "underlay-opacity": 0.45, "underlay-padding": 8 } },
    ],
  });
  map.on("tap", "edge", (event) => onLink(event.target.data("link")));
  let settling;
  if (!small) map.on("viewport", () => { clearTimeout(settling); settling = setTimeout(() => map.destroyed() || labelWhatIsNear(map), 150); });
  return map;
}

export function twin(main) {
  const [container, banner, list, answer] = [h("div", { class: "map", role: "img", "aria-label": "The network. The table of links below has the same." }), h("div", { class: "stack" }), h("div"), h("div")];
  const names = h("datalist", { id: "nodes" }), failed = new Set(), tones = Object.fromEntries(["good", "warn", "bad", "dim"].map((name) => [name, colour(name)]));
  let map, shape, preview, path = [];
  addEventListener("leaving", () => map?.destroy(), { once: true });
  const look = (c) => ({
    tone: tones[!c.up || c.utilisation == null ? "dim" : c.utilisation > 0.9 ? "bad" : c.utilisation > 0.7 ? "warn" : "good"],
    label: !c.up ? "down" : c.utilisation == null ? "" : share(c.utilisation),
  });
  const toggle = (link) => { preview = null; failed.delete(link) || failed.add(link); dispatchEvent(new Event("stale")); };
  async function findPath({ source, target, delay }) {
    const route = await api("routing/route", { source, target, limits: delay ? { delay: Number(delay) } : {} });
    path = route.links ?? [];
    redraw(answer, route.path ? notice(`${route.path.join(" → ")}: cost ${route.cost}${route.totals.delay == null ? "" : `, ${route.totals.delay.toFixed(1)} ms`}`)
      : notice(`No route meets the limits. ${route.notes.join(" ")}`, "warn"));
  }
  const node = (name) => h("input", { name, list: "nodes", required: true, size: 10 });
  const body = h("div", { class: "stack", hidden: true });
  main.append(h("h1", null, "Twin"), banner, body);
  const content = [
    section(null, container, h("p", { class: "dim" }, "Click a link to fail it on the twin. Green is under 70% load, amber under 90%, red above.")),
    h("div", { class: "columns" }, section("Busiest links", list), section("Ask the twin", h("div", { class: "stack" },
      form(findPath, field("From", node("source")), field("To", node("target")), field("Within (ms)", h("input", { name: "delay", type: "number", min: 0, step: "any" })), h("button", null, "Find a path"), names),
      answer, form(async () => { preview = await api("routing/balance", { fail: [...failed] }); }, h("button", null, "Preview a rebalance"))))),
  ];
  return async () => {
    const [network] = await Promise.all([api("routing/topology"), graphs()]);
    if (!body.isConnected) return;
    if (!body.firstChild) { body.append(...content); body.hidden = false; }
    const whatIf = failed.size ? await api("routing/whatif", { fail: [...failed] }).catch((error) => { failed.clear(); throw error; }) : null;
    const circuits = asCircuits((preview ?? whatIf ?? network).links), key = network.nodes.concat(circuits.map((c) => c.key)).join();
    if (key !== shape) {
      map?.destroy();
      [shape, map] = [key, await drawMap(container, network.nodes, circuits, look, toggle)];
      names.replaceChildren(...network.nodes.map((value) => h("option", { value })));
    }
    map.batch(() => circuits.forEach((c) => {
      const edge = map.getElementById(c.key), { tone, label } = look(c);
      if (edge.data("label") !== label || edge.data("tone") !== tone) edge.data({ tone, label });
      edge.toggleClass("down", !c.up).toggleClass("path", path.includes(c.link));
    }));
    const back = action("Back to now", "", () => { failed.clear(); preview = null; });
    const cutOff = whatIf?.cut_off.length ? `, and ${whatIf.cut_off.length} demands are cut off` : "";
    redraw(banner,
      whatIf && !preview && notice([`What if ${[...failed].join(", ")} failed: the busiest link is at ${share(whatIf.peak_utilisation)}${cutOff}. `, back], "warn"),
      preview && notice([`Preview: ${preview.detours} detours take the peak from ${share(preview.peak_before)} to ${share(preview.peak_utilisation)}. No routing gets below ${share(preview.lower_bound)}. `, back]));
    circuits.sort((a, b) => a.up - b.up || b.utilisation - a.utilisation);
    redraw(list, table(circuits.slice(0, LISTED), {
      Link: (c) => `${c.source} → ${c.target}`, Capacity: (c) => bits(c.capacity), Load: (c) => (c.up ? gauge(c.utilisation) : badge("down", "bad")),
      "": (c) => (c.up || failed.has(c.link)) && action(failed.has(c.link) ? "Restore" : "Fail", c.link, () => toggle(c.link)),
    }, "The topology has no links."));
  };
}
