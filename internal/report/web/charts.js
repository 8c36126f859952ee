// Charts with no dependencies. All text goes in as text, never as markup.

const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];

function timeUnit(seconds) {
  return TIME_UNITS.find(([size]) => seconds >= 2 * size) ?? TIME_UNITS.at(-1);
}

function duration(seconds) {
  const [size, name] = timeUnit(seconds);
  return `${+(seconds / size).toPrecision(3)} ${name}`;
}

// An axis maps a value to a share of its length, and has ticks of [value, label].
function linearAxis(from, to, unit = 1, suffix = "", leastStep = 0) {
  const rough = Math.max((to - from) / unit / 6, leastStep), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  const ticks = [];
  for (let i = Math.ceil(from / unit / step); i * step * unit <= to * (1 + 1e-9); i++) {
    ticks.push([i * step * unit, `${+(i * step).toPrecision(8)}${suffix}`]);
  }
  return { ticks, at: (value) => (value - from) / (to - from) };
}

function timeAxis(from, to) {
  const [size, name] = timeUnit(to - from);
  return linearAxis(from, to, size, ` ${name}`);
}

function countAxis(most) {
  return linearAxis(0, Math.max(1, most), 1, "", 1);
}

function logTimeAxis(least, most) {
  const marks = [[0.01, "10 ms"], [1, "1 s"], [10, "10 s"], [60, "1 min"], [600, "10 min"], [3600, "1 h"],
    [21600, "6 h"], [86400, "1 d"], [604800, "7 d"], [2592000, "30 d"], [31536000, "365 d"]];
  const from = marks.findLast(([value]) => value <= least)?.[0] ?? marks[0][0], to = Math.max(most, from * 10);
  return {
    ticks: marks.filter(([value]) => value >= from && value <= to),
    at: (value) => Math.log(Math.max(value, from) / from) / Math.log(to / from),
  };
}

function addSVG(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  parent.append(node);
  return node;
}

// Each line is { label, style, points: [[x, y], ...] }.
function lineChart(parent, description, xAxis, yAxis, lines) {
  const width = 560, height = 220, left = 46, right = 22, top = 10, bottom = 24;
  const x = (value) => left + xAxis.at(value) * (width - left - right);
  const y = (value) => height - bottom - yAxis.at(value) * (height - top - bottom);
  const svg = addSVG(parent, "svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": description });
  for (const [value, label] of yAxis.ticks) {
    addSVG(svg, "line", { x1: left, x2: width - right, y1: y(value), y2: y(value) });
    addSVG(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label);
  }
  for (const [value, label] of xAxis.ticks) {
    addSVG(svg, "line", { x1: x(value), x2: x(value), y1: top, y2: height - bottom });
    addSVG(svg, "text", { x: x(value), y: height - 6, "text-anchor": "middle" }, label);
  }
  for (const { label, style, points } of lines) {
    const path = points.map(([px, py]) => `${x(px).toFixed(1)},${y(py).toFixed(1)}`).join(" ");
    addSVG(addSVG(svg, "polyline", { class: style, points: path }), "title", {}, label);
  }
}

// Draws blocks of [start, end, first lane, lanes, job, ...] in bands of { name, gpus } lanes.
// It calls onPoint(event, block or undefined) and onZoom(from, to), or onZoom() to zoom out.
function timelineChart(parent, bands, blocks, [from, to], onPoint, onZoom) {
  const canvas = parent.appendChild(document.createElement("canvas"));
  const lanes = bands.reduce((sum, band) => sum + band.gpus, 0);
  const left = 110, width = canvas.clientWidth - left - 20, height = Math.min(Math.max(lanes * 5, 120), 640), lane = height / lanes;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (height + 22) * devicePixelRatio;
  const pen = canvas.getContext("2d"), axis = timeAxis(from, to);
  const x = (time) => left + Math.min(Math.max(axis.at(time), 0), 1) * width;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.fillStyle = "#f3f4f6";
  pen.fillRect(left, 0, width, height);
  for (const [start, end, first, count, job] of blocks) {
    if (end < from || start > to) continue;
    // The golden angle keeps the hues of neighbouring jobs apart.
    pen.fillStyle = `hsl(${(job * 137.5) % 360} 55% ${50 + (job % 3) * 9}%)`;
    pen.fillRect(x(start), first * lane, Math.max(x(end) - x(start), 0.5), count * lane);
  }
  pen.font = "12px system-ui, sans-serif";
  pen.fillStyle = "#1c2127";
  pen.textAlign = "right";
  let top = 0;
  for (const band of bands) {
    pen.fillText(band.name, left - 8, top + (band.gpus * lane) / 2 + 4, left - 10);
    pen.fillRect(left - 6, top, width + 6, 1);
    top += band.gpus * lane;
  }
  pen.textAlign = "center";
  for (const [time, label] of axis.ticks) {
    pen.fillRect(x(time), height, 1, 4);
    pen.fillText(label, x(time), height + 17);
  }

  const timeAt = (event) => from + Math.min(Math.max((event.offsetX - left) / width, 0), 1) * (to - from);
  let dragged;
  canvas.onpointerdown = (event) => { dragged = timeAt(event); };
  canvas.onpointerup = (event) => {
    const [start, end] = [dragged ?? timeAt(event), timeAt(event)].sort((a, b) => a - b);
    dragged = undefined;
    if (end - start > Math.max((to - from) / 100, 0.1)) onZoom(start, end);
  };
  canvas.ondblclick = () => onZoom();
  canvas.onpointerleave = (event) => onPoint(event);
  canvas.onpointermove = (event) => {
    const time = timeAt(event), row = event.offsetY / lane;
    onPoint(event, blocks.find(([start, end, first, count]) => start <= time && time < end && first <= row && row < first + count));
  };
}
