"use strict";
const [HELD, WAIT, WORK, KERNEL] = [0, 1, 2, 3];
const [LEFT, RIGHT, TOP, JOBS_SHOWN] = [110, 16, 30, 24];
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [canvas, tip] = [byId("chart"), byId("tip")];
const pen = canvas.getContext("2d");
const view = { from: 0, span: data.end };

// `reach[i]` is the latest end among bars 0 to i, so a binary search finds the first bar in view.
function unpack(numbers) {
  const count = numbers.length / 5;
  const layer = { numbers, count, start: new Float64Array(count), reach: new Float64Array(count) };
  for (let i = 0, start = 0, reach = 0; i < count; i++) {
    layer.start[i] = start += numbers[5 * i];
    layer.reach[i] = reach = Math.max(reach, start + numbers[5 * i + 1]);
  }
  return layer;
}

function barAt(layer, i) {
  const [, length, name, job, partition] = layer.numbers.slice(5 * i, 5 * i + 5);
  return { start: layer.start[i], end: layer.start[i] + length, name: data.names[name], job, partition };
}

function firstEndingAfter(layer, time) {
  let [low, high] = [0, layer.count];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (layer.reach[middle] > time) high = middle;
    else low = middle + 1;
  }
  return low;
}

let bottom = TOP;
for (const lane of data.lanes) {
  Object.assign(lane, { layers: lane.layers.map(unpack), top: bottom, height: lane.card ? 36 : 22 });
  bottom += lane.height;
}

const plotWidth = () => canvas.clientWidth - LEFT - RIGHT;
const xOf = (time) => LEFT + ((time - view.from) / view.span) * plotWidth();
const timeOf = (x) => view.from + ((x - LEFT) / plotWidth()) * view.span;
const colourOf = (job) => (job < 0 ? data.neutral : data.palette[job % data.palette.length]);
const seconds = (micros) => `${+(micros / 1e6).toFixed(6)} s`;
const duration = (micros) => (micros < 1e6 ? `${+(micros / 1e3).toPrecision(3)} ms` : `${(micros / 1e6).toFixed(2)} s`);
const theme = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);

function drawAxis() {
  const least = (view.span * 110) / plotWidth();
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((digit) => digit * power >= least);
  pen.textAlign = "center";
  for (let time = Math.ceil(view.from / step) * step; time <= view.from + view.span; time += step) {
    pen.fillStyle = theme("--line");
    pen.fillRect(Math.round(xOf(time)), TOP - 5, 1, bottom - TOP + 5);
    pen.fillStyle = theme("--faint");
    pen.fillText(seconds(time), xOf(time), TOP - 15);
  }
  pen.textAlign = "right";
  for (const lane of data.lanes) pen.fillText(lane.name, LEFT - 10, lane.top + lane.height / 2);
}

function drawLayer(lane, kind) {
  const layer = lane.layers[kind];
  const [pixel, right, middle] = [view.span / plotWidth(), xOf(view.from + view.span), lane.top + lane.height / 2];
  const height = kind === WAIT ? 2 : lane.height - 4;
  const text = theme("--text");
  let i = firstEndingAfter(layer, view.from);
  while (i < layer.count && layer.start[i] < view.from + view.span) {
    const bar = barAt(layer, i);
    const x = Math.max(xOf(bar.start), LEFT);
    const width = Math.min(xOf(bar.end), right) - x;
    const isPale = kind === KERNEL && (bar.name === "rows" || bar.name === "ntt");
    pen.globalAlpha = [0.25, 0.6, 1, isPale ? 0.65 : 1][kind];
    pen.fillStyle = colourOf(kind === WAIT ? -1 : bar.job);
    pen.fillRect(x, middle - height / 2, width > 6 ? width - 1 : Math.max(width, 0.6), height);
    if (kind >= WORK && width > 7 * bar.name.length + 10) {
      pen.globalAlpha = 1;
      pen.fillStyle = isPale ? text : "#0d1117";
      pen.fillText(bar.name, x + 5, middle);
    }
    // Bars that end within the pixel just painted are skipped, so a frame's cost does not grow with the log.
    i = Math.max(i + 1, firstEndingAfter(layer, Math.max(bar.end, bar.start + pixel / 2)));
  }
  pen.globalAlpha = 1;
}

function draw() {
  canvas.style.height = `${bottom + 12}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
  drawAxis();
  pen.textAlign = "left";
  for (const lane of data.lanes) for (const kind of [HELD, WAIT, WORK, KERNEL]) drawLayer(lane, kind);
  pen.fillStyle = theme("--text");
  for (const x of data.restarts.map(xOf).filter((x) => x >= LEFT)) {
    pen.fillRect(x, TOP, 1, bottom - TOP);
    pen.fillText("restart", x + 4, bottom + 3);
  }
}

function show(from, span) {
  view.span = Math.min(span, data.end);
  view.from = Math.max(0, Math.min(from, data.end - view.span));
  tip.hidden = true;
  draw();
}

function zoom(factor, pivot) {
  const span = Math.min(Math.max(view.span * factor, 100), data.end);
  show(pivot - ((pivot - view.from) * span) / view.span, span);
}

function describe(x, y) {
  const lane = data.lanes.find((lane) => y >= lane.top && y < lane.top + lane.height);
  if (!lane || x < LEFT) return null;
  for (const kind of [KERNEL, WORK, WAIT, HELD]) {
    const layer = lane.layers[kind];
    const i = firstEndingAfter(layer, timeOf(x - 1));
    if (i === layer.count || layer.start[i] > timeOf(x + 1)) continue;
    const bar = barAt(layer, i);
    const lines = [`${kind === WAIT ? "waiting: " : ""}${bar.name}, ${duration(bar.end - bar.start)}`];
    if (bar.job >= 0) lines.push(data.jobs[bar.job] + (bar.partition < 0 ? "" : `, partition ${bar.partition}`));
    return [...lines, `${lane.name}, from ${seconds(bar.start)}`].join("\n");
  }
  return null;
}

let grabbed = null;
canvas.addEventListener("pointerdown", (event) => {
  grabbed = timeOf(event.offsetX);
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("lostpointercapture", () => (grabbed = null));
canvas.addEventListener("pointerleave", () => (tip.hidden = true));
canvas.addEventListener("pointermove", (event) => {
  if (grabbed !== null) return show(view.from + grabbed - timeOf(event.offsetX), view.span);
  tip.textContent = describe(event.offsetX, event.offsetY);
  tip.hidden = !tip.textContent;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${event.clientY + 16}px`;
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.002)), timeOf(event.offsetX));
});
canvas.addEventListener("dblclick", () => show(0, data.end));
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const factor = { "+": 0.5, "=": 0.5, "-": 2, 0: Infinity }[event.key];
  const shift = { ArrowLeft: -0.2, ArrowRight: 0.2 }[event.key];
  if (factor) zoom(factor, view.from + view.span / 2);
  if (shift) show(view.from + shift * view.span, view.span);
});
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);

function append(parent, tag, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

byId("summary").textContent = `${duration(data.end)} · jobs: ${data.jobs.length} · events: ${data.events}`;
data.jobs.slice(0, JOBS_SHOWN).forEach((id, job) => {
  const item = append(byId("jobs"), "li", "");
  append(item, "i", "").style.background = colourOf(job);
  append(item, "span", id);
});
if (data.jobs.length > JOBS_SHOWN) append(byId("jobs"), "li", `and ${data.jobs.length - JOBS_SHOWN} more`);
for (const [heading, text] of data.verdict) {
  append(byId("verdict"), "dt", heading);
  append(byId("verdict"), "dd", text);
}
draw();
