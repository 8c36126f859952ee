// Who holds each node's GPUs, and the page that lists all nodes.

import { get } from "./api.js";
import { jobHue } from "./charts.js";
import { h } from "./dom.js";
import { badge, choiceFilter, empty, heading, jobLink, note, pager, table, textFilter } from "./parts.js";
import { href } from "./route.js";
import { count, sum, typeName } from "./words.js";

const PAGE = 50;

export const heldOn = (node) => sum(node.holders, (holder) => holder.gpus);
export const outOfUse = (node) => Math.max(0, node.gpus - heldOn(node) - node.free_gpus);

// slots draws a node's GPUs: a block for each holder, then the free ones, then those that no job can be given.
export function slots(node) {
  const cells = (n, style) => (node.gpus > 16 ? [n].filter(Boolean) : Array(n).fill(1))
    .map((width) => h("i", { class: style, style: `flex-grow: ${width}` }));
  const block = ({ job_id: job, name, owner, gpus, stopping }) => h("a", {
    class: stopping ? "holder leaving" : "holder", "data-key": job, href: href(`jobs/${job}`), style: `flex-grow: ${gpus}; --hue: ${jobHue(job)}`,
    title: `${name} (${owner}) holds ${gpus} of ${node.gpus}${stopping ? ", and is stopping" : ""}`,
  }, h("span", {}, name), gpus > 1 && h("b", {}, gpus));
  return h("div", { class: "slots" }, node.holders.map(block), cells(node.free_gpus, "free"), cells(outOfUse(node), "out"));
}

const STATES = {
  "": ["Any", () => true],
  free: ["Has free GPUs", (node) => node.free_gpus > 0],
  busy: ["Has jobs", (node) => node.holders.length > 0],
  unready: ["Not ready", (node) => node.state !== "ready"],
};

function matches(node, { find = "", gpu, state = "" }) {
  const names = [node.name, ...node.holders.flatMap((holder) => [holder.name, holder.owner])];
  return (!gpu || node.gpu_type === gpu) && STATES[state]?.[1]?.(node) && names.some((name) => name.toLowerCase().includes(find.toLowerCase()));
}

const COLUMNS = [
  ["Node", (node) => [h("span", { class: "name" }, node.name), note(typeName(node.gpu_type))], "lead"],
  ["State", (node) => [badge(node.state), node.note && note(node.note)], "remark"],
  ["Free", (node) => `${node.free_gpus} of ${node.gpus}`, "tight"],
  ["GPUs", slots, "wide"],
  ["Held by", (node) => node.holders.map(({ job_id: job, name, owner, gpus }) => h("div", { "data-key": job }, jobLink(job, name), ` (${owner}) holds ${gpus}`)), "prose"],
];

export const nodesPage = () => ({
  title: () => "Nodes",
  load: () => get("nodes"),

  draw({ nodes }, query) {
    const found = nodes.filter((node) => matches(node, query)), pages = Math.ceil(found.length / PAGE);
    const page = Math.max(1, Math.min(parseInt(query.page, 10) || 1, pages)), before = (page - 1) * PAGE, shown = found.slice(before, before + PAGE);
    const types = [...new Set(nodes.map((node) => node.gpu_type))];
    return [
      heading("Nodes"),
      h("search", { class: "filters" },
        textFilter("Node, job or owner", "find", query),
        choiceFilter("GPU type", "gpu", query, [["", "Any"], ...types.map((gpu) => [gpu, typeName(gpu)])]),
        choiceFilter("State", "state", query, Object.entries(STATES).map(([value, [text]]) => [value, text]))),
      h("section", { class: "card" },
        shown.length ? table(COLUMNS, shown, (node) => node.name)
          : nodes.length ? empty("No node matches. ", h("a", { href: href("nodes") }, "Show all nodes")) : empty("The cluster has no nodes."),
        pager(`${count(before + 1)}–${count(before + shown.length)} of ${count(found.length)}`, page > 1 ? page - 1 : undefined, page < pages ? page + 1 : undefined)),
    ];
  },
});
