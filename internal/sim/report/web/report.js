// Lays out the comparison from runs, whose fields data.go describes. It follows charts.js in one script.

const byId = (id) => document.getElementById(id);

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// shown returns the two chosen runs, each with its line style.
function shown() {
  const [first, second] = ["first", "second"].map((style) => ({ ...runs[byId(style).value], style }));
  return first.label === second.label ? [first] : [first, second];
}

// overTime turns means over equal parts of a run into a line.
function overTime(run, means) {
  const points = means.map((mean, i) => [((i + 0.5) / means.length) * run.makespan, mean]);
  return { ...run, points: [...points, [run.makespan, 0]] };
}

function drawCharts() {
  for (const id of ["jct", "queue", "use"]) byId(id).replaceChildren();
  const pair = shown().reverse(), time = timeAxis(0, Math.max(...pair.map((run) => run.makespan)));

  const jctAxis = logTimeAxis(Math.min(...runs.map((run) => run.jcts[0])), Math.max(...runs.map((run) => run.jcts.at(-1))));
  const others = runs.filter((run) => !pair.some(({ label }) => label === run.label)).map((run) => ({ ...run, style: "other" }));
  const share = (run, done) => (100 * done) / run.jcts.length;
  lineChart(byId("jct"), "Job completion times", jctAxis, linearAxis(0, 100, 1, "%"), [...others, ...pair].map((run) => (
    { ...run, points: run.jcts.flatMap((jct, i) => [[jct, share(run, i)], [jct, share(run, i + 1)]]) })));

  const longest = Math.max(...pair.flatMap((run) => run.queue));
  lineChart(byId("queue"), "Queue length", time, countAxis(longest * 1.05), pair.map((run) => overTime(run, run.queue)));

  for (const name of new Set(pair.flatMap((run) => run.types.map((type) => type.name)))) {
    const uses = pair.flatMap((run) => run.types.filter((type) => type.name === name).map((type) => ({ run, type })));
    const section = add(byId("use"), "section");
    add(section, "h3", name);
    lineChart(section, `${name} in use`, time, countAxis(Math.max(...uses.map(({ type }) => type.gpus))),
      uses.map(({ run, type }) => overTime(run, type.use)));
  }
  drawTimelines();
}

function drawTimelines(from = 0, to = Math.max(...shown().map((run) => run.makespan))) {
  const parent = byId("timelines");
  parent.style.minHeight = `${parent.offsetHeight}px`; // so that the page does not jump while it is empty
  parent.replaceChildren();
  for (const { label, types, timeline, makespan } of shown()) {
    add(parent, "h3", label);
    if (!timeline) {
      add(parent, "p", "The trace says when jobs ran, but not on which GPUs.", "note");
      continue;
    }
    if (timeline.shortest > 0) {
      add(parent, "p", `Stints of ${duration(timeline.shortest)} or less are too many to draw. motley simulate --schedule writes them all.`, "note");
    }
    if (timeline.until < makespan) {
      add(parent, "p", `This run moves jobs so often that only its first ${duration(timeline.until)} is drawn in full. motley simulate --schedule writes all of it.`, "note");
    }
    timelineChart(parent, types, timeline.blocks, [from, to], (event, block) => showTip(event, timeline, block), drawTimelines);
  }
  parent.style.minHeight = "";
}

function showTip(event, timeline, block) {
  const tip = byId("tip");
  tip.hidden = !block;
  if (!block) return;
  const [start, end, , , job, plan, node, gpus] = block;
  tip.textContent = `${timeline.jobs[job]}\n${gpus} GPU${gpus > 1 ? "s" : ""} in all, plan ${timeline.plans[plan]}\n` +
    `on ${timeline.nodes[node]} from ${duration(start)}, for ${duration(end - start)}`;
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${event.clientY - tip.offsetHeight - 8}px`;
}

for (const id of ["first", "second"]) {
  runs.forEach((run, i) => byId(id).add(new Option(run.label, i)));
  byId(id).onchange = drawCharts;
}
const baseline = ["fifo", "recorded"].map((label) => runs.findIndex((run) => run.label === label)).find((i) => i > 0);
byId("second").value = baseline ?? Math.min(1, runs.length - 1);
onresize = matchMedia("(prefers-color-scheme: dark)").onchange = () => drawTimelines();
drawCharts();
