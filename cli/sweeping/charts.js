// Draws a sweep's figures with D3. Each is one SVG that carries its own styles, so it can be saved.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const PANEL = {width: 340, height: 236, left: 58, right: 14, top: 22, bottom: 42};
const COLUMNS = 3;
const INK = "#1c1c1c";
// Okabe and Ito's colours for kinds, and stops of viridis for amounts.
const KINDS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b6b6b"];
const AMOUNTS = d3.scale.linear().domain([0, 1 / 3, 2 / 3, 1]).interpolate(d3.interpolateLab)
    .range(["#440154", "#2f6c8e", "#2fb47c", "#d8b400"]);
const MARKS = ["circle", "square", "diamond", "triangle-up", "cross", "triangle-down"];

const plain = (value) => Math.abs(value) >= 1e4 ? d3.format("s")(value) : String(+value.toPrecision(4));
const percent = (value) => `${+(100 * value).toPrecision(4)}%`;
const QUANTITIES = {
  accuracy: {title: "Accuracy", format: percent, rises: true},
  auc: {title: "AUC", format: plain, rises: true},
  loss: {title: "Loss", format: plain, falls: true},
  seconds_to_target: {title: "Time to the target (s)", format: plain, fromZero: true},
  train_seconds: {title: "Training time (s)", format: plain, fromZero: true},
  samples: {title: "Samples", format: plain, fromZero: true},
  stall_fraction: {title: "Stall", format: percent, fromZero: true},
  wire_bytes: {title: "Traffic (bytes)", format: d3.format("s"), log: true},
  distance_to_center: {title: "Distance to the center", format: plain, log: true},
};

const grid = data.settings.filter((setting) => !setting.baseline);
const baselines = data.settings.filter((setting) => setting.baseline && setting.runs.length > 0);

// The period goes across if it was varied, and the other keys tell the series apart.
const period = data.axes.findIndex((axis) => axis.key === "elastic.communication_period");
const acrossIndex = period >= 0 ? period : data.axes.length - 1;
const across = data.axes[acrossIndex] ?? {name: "", values: [""]};
const acrossValue = (setting) => setting.values[acrossIndex] ?? "";
const seriesName = (setting) => data.axes.map((axis, i) => `${axis.name}=${setting.values[i]}`)
    .filter((_, i) => i !== acrossIndex).join(", ");
const series = [...new Set(grid.map(seriesName))].map((name, i) => ({
  name,
  colour: KINDS[i % KINDS.length],
  mark: MARKS[i % MARKS.length],
  settings: grid.filter((setting) => seriesName(setting) === name),
}));

function acrossColour(value) {
  const numbers = across.values.filter((each) => Number.isFinite(+each));
  if (!numbers.includes(value)) {
    const words = across.values.filter((each) => !numbers.includes(each));
    return KINDS[(words.indexOf(value) + (numbers.length > 0 ? 1 : 0)) % KINDS.length];
  }
  return AMOUNTS(numbers.indexOf(value) / Math.max(numbers.length - 1, 1));
}

const shorten = (text, most) => text.length > most ? "…" + text.slice(1 - most) : text;
const isShown = (name, value) => Number.isFinite(value) && (value > 0 || !QUANTITIES[name].log);
const summarize = (values) => ({mean: d3.mean(values), low: d3.min(values), high: d3.max(values)});

function spread(setting, name) {
  const values = setting.runs.map((run) => run.figures[name]).filter((value) => isShown(name, value));
  return values.length > 0 ? summarize(values) : null;
}

// The seeds' curves, each read at the same shares of its own length.
function meanCurve(setting, kind, xName, yName) {
  const curves = setting.runs
      .map((run) => run[kind].filter((p) => isShown(xName, p[xName]) && isShown(yName, p[yName])))
      .filter((curve) => curve.length > 0);
  const length = d3.max(curves, (curve) => curve.length) ?? 0;
  return d3.range(length).map((index) => {
    const read = (name) => curves.map((curve) => {
      const at = index / Math.max(length - 1, 1) * (curve.length - 1);
      return d3.interpolateNumber(curve[Math.floor(at)][name], curve[Math.ceil(at)][name])(at % 1);
    });
    return {x: d3.mean(read(xName)), ...summarize(read(yName))};
  });
}

// Scores that are far worse than the rest are left off the scale, or they would flatten it.
function makeScale(name, values, range) {
  const quantity = QUANTITIES[name];
  const sorted = values.filter((value) => isShown(name, value)).sort(d3.ascending);
  let [low, high] = sorted.length > 0 ? d3.extent(sorted) : [1, 1];
  const middle = d3.quantile(sorted, 0.5);
  if (quantity.rises) low = Math.max(low, middle - 6 * Math.max(high - middle, 0.01));
  if (quantity.falls) high = Math.min(high, middle + 6 * Math.max(middle - low, middle / 20));
  if (quantity.log) return d3.scale.log().domain([low / 1.3, high * 1.3]).range(range);
  const margin = (high - low || Math.abs(high) || 0.1) / 25;
  return d3.scale.linear().domain([quantity.fromZero ? 0 : low - margin, high + margin]).range(range);
}

function makeAxis(scale, name, side) {
  const axis = d3.svg.axis().scale(scale).orient(side).tickSize(4, 0);
  if (!name) return axis.tickFormat((value) => shorten(value, Math.floor(44 / scale.domain().length)));
  axis.ticks(5).tickFormat(QUANTITIES[name].format);
  if (!QUANTITIES[name].log) return axis;
  const ticks = scale.ticks().map((value) => +value.toPrecision(1));
  const starting = (digits) => ticks.filter((value) => digits.includes(value.toExponential()[0]));
  const enough = [starting("1"), starting("125"), ticks].find((some) => some.length >= 3) ?? ticks;
  return axis.tickValues(enough.filter((_, i) => i % Math.ceil(enough.length / 6) === 0));
}

class Figure {
  static count = 0;

  constructor(caption, legend) {
    this.number = ++Figure.count;
    this.panels = 0;
    const figure = d3.select("#figures").append("figure");
    this.svg = figure.append("svg").attr({
      "role": "img", "aria-label": caption, "font-family": "Helvetica, Arial, sans-serif", "font-size": 11,
    });
    this.svg.append("rect").attr({width: "100%", height: "100%", fill: "#fff"});
    this.svg.append("clipPath").attr("id", `clip-${this.number}`).append("rect").attr({
      x: PANEL.left, y: PANEL.top, width: PANEL.width - PANEL.left - PANEL.right,
      height: PANEL.height - PANEL.top - PANEL.bottom,
    });
    this.top = this.drawLegend(data.emulated ? [...legend, {name: "(emulated network)"}] : legend);
    figure.append("figcaption").text(`Figure ${this.number}. ${caption}`).append("a")
        .text("Save as SVG").attr({href: "#", download: `figure-${this.number}.svg`})
        .on("click", () => {
          const text = new XMLSerializer().serializeToString(this.svg.node());
          d3.event.target.href = "data:image/svg+xml;charset=utf-8," + encodeURIComponent(text);
        });
  }

  drawLegend(entries) {
    let [x, y] = [PANEL.left, 12];
    for (const entry of entries) {
      const group = this.svg.append("g");
      const text = group.append("text").attr({x: entry.colour ? 26 : 0, y: 4, "font-size": 12})
          .text(shorten(entry.name, 80));
      const width = text.node().getComputedTextLength() + 44;
      if (x > PANEL.left && x + width > COLUMNS * PANEL.width) [x, y] = [PANEL.left, y + 17];
      group.attr("transform", `translate(${x},${y})`);
      if (entry.colour) stroke(group.append("line").attr("x2", 20), entry);
      if (entry.mark) drawMark(group, entry, 10, 0);
      x += width;
    }
    return entries.length > 0 ? y + 8 : 0;
  }

  // `x` and `y` have a scale, and either the name of a quantity or a title.
  addPanel(title, x, y) {
    const [column, row] = [this.panels % COLUMNS, Math.floor(this.panels++ / COLUMNS)];
    const [width, height] = [COLUMNS * PANEL.width, this.top + (row + 1) * PANEL.height];
    this.svg.attr({width, height, viewBox: `0 0 ${width} ${height}`});
    const panel = this.svg.append("g")
        .attr("transform", `translate(${column * PANEL.width},${height - PANEL.height})`);
    const yAxis = makeAxis(y.scale, y.name, "left");
    const left = panel.append("g").attr("transform", `translate(${PANEL.left},0)`).call(yAxis);
    const bottom = panel.append("g").attr("transform", `translate(0,${Y_RANGE[0]})`)
        .call(makeAxis(x.scale, x.name, "bottom"));
    for (const axis of [left, bottom]) axis.selectAll("path,line").attr({fill: "none", stroke: INK});
    left.selectAll(".tick").append("line").attr({x1: 1, x2: X_RANGE[1] - X_RANGE[0], stroke: "#e8e8e8"});
    const label = (text, transform) => panel.append("text").text(shorten(text, 48))
        .attr({"text-anchor": "middle", "font-size": 12, transform});
    label(x.title ?? QUANTITIES[x.name].title, `translate(${d3.mean(X_RANGE)},${PANEL.height - 8})`);
    label(y.title ?? QUANTITIES[y.name].title, `translate(12,${d3.mean(Y_RANGE)}) rotate(-90)`);
    if (title) label(title, `translate(${d3.mean(X_RANGE)},15)`).attr("font-weight", "bold");
    return {panel, clipped: panel.append("g").attr("clip-path", `url(#clip-${this.number})`)};
  }
}

const X_RANGE = [PANEL.left, PANEL.width - PANEL.right];
const Y_RANGE = [PANEL.height - PANEL.bottom, PANEL.top];
const baselineStyle = (setting, i) => ({name: setting.label, colour: INK, dashes: `${5 + 4 * i},3`});

function stroke(shape, style) {
  return shape.attr({
    "fill": "none", "stroke": style.colour, "stroke-width": style.dashes ? 1.2 : 1.7,
    "stroke-dasharray": style.dashes ?? null, "stroke-linejoin": "round",
  });
}

function drawMark(parent, style, x, y) {
  return parent.append("path").attr({
    d: d3.svg.symbol().type(style.mark).size(34)(), fill: style.colour, transform: `translate(${x},${y})`,
  });
}

function drawBand(parent, points, x, y, style) {
  const at = (point) => x(point.x);
  parent.append("path").attr({
    d: d3.svg.area().x(at).y0((p) => y(p.low)).y1((p) => y(p.high))(points),
    fill: style.colour, opacity: style.dashes ? 0.07 : 0.15,
  });
  stroke(parent.append("path").attr("d", d3.svg.line().x(at).y((p) => y(p.mean))(points)), style)
      .append("title").text(style.name);
}

function drawAgainstSetting(figure, name) {
  const ofBaselines = QUANTITIES[name].log || name === "stall_fraction" ? [] : baselines;
  const spreads = [...grid, ...ofBaselines].map((setting) => spread(setting, name)).filter(Boolean);
  if (spreads.length === 0) return;
  const x = d3.scale.ordinal().domain(across.values).rangePoints(X_RANGE, 0.9);
  const y = makeScale(name, spreads.flatMap((each) => [each.low, each.high]), Y_RANGE);
  const goal = QUANTITIES[data.metric];
  const title = name === "seconds_to_target" ? `Time to ${data.metric} ${goal.format(data.goal)} (s)`
      : name === data.metric ? `Final ${data.metric}` : null;
  const {panel, clipped} = figure.addPanel("", {scale: x, title: across.name}, {scale: y, name, title});
  ofBaselines.forEach((setting, i) => {
    const level = spread(setting, name);
    if (level) drawBand(clipped, X_RANGE.map((at) => ({x: at, ...level})), (at) => at, y, baselineStyle(setting, i));
  });
  series.forEach((each, i) => {
    const at = (point) => x(point.x) + (i - (series.length - 1) / 2) * Math.min(5, 24 / series.length);
    const points = each.settings.map((setting) => ({x: acrossValue(setting), ...spread(setting, name)}));
    const isJoined = (point) => "mean" in point && Number.isFinite(+point.x);
    stroke(clipped.append("path").attr("d", d3.svg.line().defined(isJoined).x(at).y((p) => y(p.mean))(points)), each);
    for (const point of points.filter((p) => "mean" in p)) {
      const value = QUANTITIES[name].format(+point.mean.toPrecision(4));
      const height = Math.max(Y_RANGE[1], Math.min(Y_RANGE[0], y(point.mean)));
      stroke(clipped.append("line").attr({x1: at(point), x2: at(point), y1: y(point.low), y2: y(point.high)}), each);
      drawMark(panel, each, at(point), height).append("title").text(`${each.name} ${point.x}: ${value}`);
      if (height === y(point.mean)) continue;
      const isBelow = height === Y_RANGE[0];
      panel.append("text").text(`${isBelow ? "↓" : "↑"} ${value}`).attr({
        "x": at(point), "y": height - 6 - 10 * (isBelow ? i % 3 : 0), "fill": each.colour,
        "text-anchor": "middle", "font-size": 10,
      });
    }
  });
}

function drawCurves(caption, kind, xNames, yName) {
  const ofBaselines = kind === "scores" ? baselines : [];
  const curves = (settings, xName) => settings.flatMap((setting) => meanCurve(setting, kind, xName, yName));
  const all = [...grid, ...ofBaselines];
  if (curves(grid, "samples").length === 0) return;
  const legend = across.values.map((value) => ({name: `${across.name}=${value}`, colour: acrossColour(value)}));
  const figure = new Figure(caption, [...legend, ...ofBaselines.map(baselineStyle)]);
  const y = makeScale(yName, curves(all, "samples").flatMap((p) => [p.low, p.high]), Y_RANGE);
  for (const each of series) {
    for (const xName of xNames) {
      const others = xName === "wire_bytes" ? [] : ofBaselines;
      const x = makeScale(xName, curves([...grid, ...others], xName).map((p) => p.x), X_RANGE);
      const {clipped} = figure.addPanel(each.name, {scale: x, name: xName}, {scale: y, name: yName});
      others.forEach((setting, i) => drawBand(clipped, curves([setting], xName), x, y, baselineStyle(setting, i)));
      for (const setting of each.settings) {
        const style = {name: setting.label, colour: acrossColour(acrossValue(setting))};
        const points = curves([setting], xName);
        drawBand(clipped, points, x, y, style);
        if (points.length === 1) drawMark(clipped, {...style, mark: "circle"}, x(points[0].x), y(points[0].mean));
      }
    }
  }
}

if (grid.some((setting) => setting.runs.length > 0)) {
  const figure = new Figure(
      `The results against ${across.name || "the setting"}. Marks are means and bars span the seeds. ` +
          "A mark is missing where no run finished, or reached the target.",
      [...series.filter((each) => each.name), ...baselines.map(baselineStyle)]);
  for (const name of [data.metric, "seconds_to_target", "train_seconds", "stall_fraction", "wire_bytes",
    "distance_to_center"]) {
    drawAgainstSetting(figure, name);
  }
  for (const metric of ["accuracy", "auc", "loss"]) {
    drawCurves(`The center's ${metric === "auc" ? "AUC" : metric} on the evaluation data, against time, ` +
        "samples and traffic. Lines are means and bands span the seeds.",
    "scores", ["train_seconds", "samples", "wire_bytes"], metric);
  }
  drawCurves("The workers' mean distance from the center, as they exchange.", "summaries", ["samples"],
      "distance_to_center");
}
