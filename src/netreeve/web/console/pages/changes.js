// Changes, and what an operator can do with them.
import { action, api, badge, form, h, share, table } from "../ui.js";

const call = (id, verb) => api(`changes/${encodeURIComponent(id)}/${verb}`, {});
export const awaitsApproval = ({ entry }) => entry.state === "pending" && !entry.applied_at;

function edit({ id, entry }) {
  const text = h("textarea", { name: "change", "aria-label": "The filter as JSON", spellcheck: "false" },
    JSON.stringify(entry.proposal.change, null, 1).replace(/\[[^{}"]*\]/g, (list) => list.replace(/\s+/g, "")));
  async function save(values) {
    const made = await api("changes", { change: JSON.parse(values.change), reason: `edited from ${id}` });
    dialog.close();
    await call(id, "withdraw");
    return `${made.proposal.id} replaces ${id} for an hour. Expected harm: ${share(made.proposal.expected.harm)}.`;
  }
  const dialog = h("dialog", { onclose: () => dialog.remove() }, h("h2", null, `Edit ${id}`),
    h("p", { class: "dim" }, "Your version replaces it for an hour. The safety rules still apply."),
    form(save, text, h("button", { class: "primary" }, "Apply"), action("Cancel", "", () => dialog.close())));
  document.body.appendChild(dialog).showModal();
}

function buttons(change) {
  const { id, entry } = change;
  return entry.state !== "ended" && [
    awaitsApproval(change) && action("Approve", id, async () => `${id} is ${(await call(id, "approve")).state}.`, "primary"),
    entry.proposal.change.kind === "filter" && action("Edit", id, () => edit(change)),
    action("Withdraw", id, () => call(id, "withdraw").then(() => `${id} is withdrawn.`)),
  ];
}

function predicted({ expected, predicted: figures }) {
  if (figures.after != null) return `load ${share(figures.before)} → ${share(figures.after)}`;
  return (expected.stopped == null ? "" : `stops ${share(expected.stopped)}, `) + `harm ${share(expected.harm)}`;
}

export const changeTable = (changes, empty) => table(changes, {
  Change: ({ id }) => id,
  What: ({ text, entry }) => [text, entry.note && h("div", { class: "dim" }, entry.note)],
  State: ({ entry }) => badge(entry.state),
  Predicted: ({ entry }) => predicted(entry.proposal),
  Measured: ({ entry }) => [badge(entry.verdict), entry.measured && h("div", { class: "dim" }, entry.measured)],
  "": buttons,
}, empty);
