// Tables of jobs, and the page that lists them all.

import { get } from "./api.js";
import { duration } from "./charts.js";
import { h } from "./dom.js";
import { ago, badge, choiceFilter, code, empty, heading, jobLink, meter, note, pager, predicted, table, textFilter } from "./parts.js";
import { href } from "./route.js";
import { askedFor, count, gpusOf, nodesOf, span, threeDigits } from "./words.js";

const PAGE = 50;

export const ownerOf = (job) => [job.owner, job.queue !== job.owner && job.queue, job.priority !== "normal" && `${job.priority} priority`].filter(Boolean).join(" · ");

function gpus({ holds, ...job }) {
  if (!holds?.length) return askedFor(job);
  const more = holds.length > 1 ? `${holds.length} copies` : nodesOf(holds[0]);
  return [gpusOf(holds[0]), note([holds[0].plan, more].filter(Boolean).join(" · "))];
}

function progress(job) {
  if (!job.step) return "";
  const figures = [job.state === "running" && job.step_s && `${duration(job.step_s)} a step`, job.loss !== undefined && `loss ${threeDigits(job.loss)}`];
  return [
    job.steps ? [meter(["used", job.step / job.steps]), `${Math.floor((100 * job.step) / job.steps)}%`] : `step ${count(job.step)}`,
    note(figures.filter(Boolean).join(" · ")),
  ];
}

// jobTable has the columns that say most about jobs in a state, or in any state.
export function jobTable(jobs, state, now) {
  const name = ["Job", (job) => [jobLink(job.id, job.name), note(ownerOf(job))], "lead"];
  const phase = ["State", (job) => [badge(job.phase), job.ended && note(ago(job.ended, now))], "state"];
  const held = ["GPUs", gpus, "shape"], done = ["Progress", progress, "tight progress"];
  const start = ["Predicted start", (job) => predicted(job.predicted, "start", now), "tight"];
  const finish = ["Predicted finish", (job) => predicted(job.predicted, "finish", now), "tight"];
  const why = (label) => [label, (job) => job.why, "prose"];
  const ended = [name, phase, held, done, ["Took", (job) => job.ended && span(job.submitted, job.ended), "tight"], why("Why")];
  const columns = {
    running: [name, phase, held, done, finish, why("Why these GPUs")],
    queued: [name, phase, held, ["Submitted", (job) => ago(job.submitted, now), "tight"], start, finish, why("Why it waits")],
    "": [name, phase, held, done, start, finish, why("Why")],
  }[state] ?? ended;
  return table(columns, jobs, (job) => job.id);
}

export const howToSubmit = () => ["Submit one with ", code("motley submit job.yaml"), "."];

export const jobsPage = () => ({
  title: () => "Jobs",

  // The API pages forwards only, so "page" has the last job of each earlier page.
  async load({ state = "", name, owner, queue, page = "" }) {
    const trail = page.split(".").filter(Boolean), newest = state !== "queued" && state !== "running";
    const [list, { queues }] = await Promise.all([
      get("jobs", { all: true, state, name, owner, queue, newest, after: trail.at(-1), limit: PAGE }), get("queues"),
    ]);
    return { jobs: list.jobs, next: list.next, trail, newest, queues: queues.map((each) => each.name).filter(Boolean) };
  },

  draw({ jobs, next, trail, newest, queues }, query, status) {
    const states = [["", "Any"], ["running", "Running"], ["queued", "Queued"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["cancelled", "Cancelled"]];
    const filtered = Object.values(query).some(Boolean), before = trail.length * PAGE;
    return [
      heading("Jobs"),
      h("search", { class: "filters" },
        textFilter("Name", "name", query), choiceFilter("State", "state", query, states), textFilter("Owner", "owner", query),
        choiceFilter("Queue", "queue", query, [["", "Any"], ...[...new Set([...queues, query.queue].filter(Boolean))].map((name) => [name, name])])),
      h("section", { class: "card" },
        jobs.length ? jobTable(jobs, query.state ?? "", status.time)
          : filtered ? empty("No job matches. ", h("a", { href: href("jobs") }, "Show all jobs")) : empty("There are no jobs yet. ", howToSubmit()),
        pager(jobs.length > 0 && `${count(before + 1)}–${count(before + jobs.length)}, ${newest ? "newest" : "oldest"} first`,
          trail.length ? trail.slice(0, -1).join(".") : undefined, next && [...trail, next].join("."))),
    ];
  },
});
