import { api, badge, h, moment, plainPage, section, table } from "../ui.js";
import { PAGE, pager } from "./incidents.js";

export const journal = plainPage("Journal", async (query) => {
  const skip = Number(query.get("skip")) || 0, stories = await api(`changes?limit=${PAGE}&skip=${skip}`);
  const told = stories.map(({ entry, text, lines }) => h("details", null,
    h("summary", { "data-key": entry.proposal.id }, h("b", null, entry.proposal.id), ` ${text} `, badge(entry.state), " ", badge(entry.verdict)),
    table(lines, { When: (line) => moment(line.at), What: (line) => line.what })));
  return section(null, told.length ? told : h("p", { class: "empty" }, "Nothing has been proposed yet."), pager("journal", skip, stories.length));
});
