"use strict";

const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const SYMBOLS = { reliable: "circle", low_skill: "diamond", spammer: "x", unknown: "circle-open" };

// Plotly reads a subset of HTML in every label.
const plain = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

const logAxis = (title) => ({ title, type: "log", dtick: "D2", minorloglabels: "complete" });

function plot(id, traces, { xaxis = {}, yaxis = {}, ...layout } = {}) {
  const axis = ({ title, ...rest }) => ({
    gridcolor: "#edf0f3",
    zerolinecolor: "#c3cbd5",
    automargin: true,
    fixedrange: true,
    title: { text: title, standoff: 8 },
    ...rest,
  });
  const style = {
    font: { family: "system-ui, sans-serif", size: 12, color: colour("muted") },
    margin: { l: 10, r: 10, t: 10, b: 10 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hovermode: "closest",
    dragmode: false,
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
  };
  return Plotly.newPlot(id, traces, { ...style, ...layout }, { displayModeBar: false, responsive: true });
}

function plotEstimates(windows) {
  const mode = windows.time.length > 40 ? "lines" : "lines+markers";
  const line = (key, name, tone) => ({
    x: windows.time,
    y: windows[key],
    name,
    mode,
    line: { color: colour(tone), width: 2 },
    marker: { size: 4 },
  });
  const layout = (yaxis) => ({ xaxis: { title: "UTC", nticks: 5 }, yaxis, showlegend: true, hovermode: "x" });
  const counts = () => layout({ rangemode: "tozero", hoverformat: ".2~f" });
  return Promise.all([
    plot(
      "rates",
      [line("mu", "right (μ)", "reliable"), line("m", "skip (m)", "unknown")],
      layout({ range: [-0.02, 1.02], tickformat: ".0%" }),
    ),
    plot(
      "spammers",
      [
        line("answering_spammers", "answering (M<sub>A</sub>)", "spammer"),
        line("skipping_spammers", "skipping (M<sub>0</sub>)", "low_skill"),
      ],
      counts(),
    ),
    plot("suspects", [line("suspected_workers", "workers", "spammer")], counts()),
  ]);
}

function plotConfidence({ counts, threshold }) {
  const x = counts.map((_, bin) => (bin + 0.5) / counts.length);
  const color = x.map((middle) => colour(middle < threshold ? "low_skill" : "reliable"));
  return plot("confidence", [{ type: "bar", x, y: counts, marker: { color }, hovertemplate: "%{y:,} tasks<extra></extra>" }], {
    xaxis: { title: "confidence", range: [0, 1], tickformat: ".0%" },
    yaxis: { ...logAxis("tasks (log scale)"), dtick: 1, range: [-0.3, Math.log10(Math.max(1, ...counts)) + 0.1] },
    bargap: 0.1,
  });
}

async function plotEffort(workers, rows, choose) {
  const traces = Object.entries(SYMBOLS).map(([verdict, symbol]) => {
    const own = rows.filter((row) => workers.verdict[row] === verdict);
    return {
      name: asWords(verdict),
      mode: "markers",
      x: own.map((row) => workers.raykar_yu[row]),
      y: own.map((row) => workers.timing_score[row]),
      text: own.map((row) => plain(workers.worker[row])),
      customdata: own,
      marker: { color: colour(verdict), symbol, size: rows.length > 600 ? 5 : 9, opacity: 0.8 },
      hovertemplate: "%{text}<br>informativeness %{x:.2f}<br>timing %{y:.2f}<extra></extra>",
    };
  });
  const corner = (text, x, y) => ({ text, x, y, xref: "paper", yref: "paper", showarrow: false });
  const timing = rows.map((row) => workers.timing_score[row]);
  const chart = await plot("scatter", traces, {
    xaxis: { title: "informativeness (Raykar-Yu score)", range: [-0.04, 1.04], zeroline: false },
    yaxis: { title: "timing score", range: [Math.min(0, ...timing) - 0.12, Math.max(0, ...timing) + 0.12] },
    annotations: [corner("weak, but trying", 0, 1), corner("no sign of effort", 0, 0), corner("skilled", 1, 1)],
    showlegend: true,
  });
  chart.on("plotly_click", ({ points }) => choose(points[0].customdata));
}

function plotTimes(times, verdict) {
  const points = {
    mode: "markers",
    x: times.others,
    y: times.seconds,
    text: times.task.map(plain),
    marker: { color: colour(verdict), size: 7, opacity: 0.65 },
    hovertemplate: "%{text}<br>this worker %{y} s<br>the others %{x} s<extra></extra>",
    showlegend: false,
  };
  const ends = [Math.min(...times.others), Math.max(...times.others)];
  const samePace = {
    name: "the crowd's pace",
    mode: "lines",
    x: ends,
    y: ends,
    line: { color: colour("unknown"), dash: "dot", width: 1.5 },
    hoverinfo: "skip",
  };
  return plot("worker-times", [points, samePace], {
    xaxis: logAxis("the others' typical seconds"),
    yaxis: logAxis("this worker's seconds"),
    showlegend: true,
  });
}

function plotPairs({ workers, verdicts, r }) {
  const names = workers.map(plain);
  const heat = {
    type: "heatmap",
    z: r,
    text: names.map((row) => names.map((column) => `${row} and ${column}`)),
    zmin: -1,
    zmax: 1,
    colorscale: [[0, "#b3560b"], [0.5, "#eceae6"], [1, "#0b4f8a"]],
    colorbar: { thickness: 10, outlinewidth: 0, len: 0.6, title: { text: "r" } },
    hoverongaps: false,
    hovertemplate: "%{text}<br>r = %{z:.2f}<extra></extra>",
  };
  const margin = -1 - names.length / 50;
  const strips = Object.keys(SYMBOLS).map((verdict) => {
    const y = [...names.keys()].filter((row) => verdicts[row] === verdict);
    return {
      name: asWords(verdict),
      mode: "markers",
      x: y.map(() => margin),
      y,
      text: y.map((row) => names[row]),
      marker: { color: colour(verdict), symbol: "square", size: 6 },
      hovertemplate: "%{text}",
    };
  });
  const axis = { showticklabels: false, ticks: "", showgrid: false, zeroline: false, constrain: "domain" };
  return plot("heat", [heat, ...strips], {
    xaxis: { ...axis, title: "most informative → least", range: [2 * margin, names.length] },
    yaxis: { ...axis, range: [names.length, -1], scaleanchor: "x" },
    showlegend: true,
  });
}
