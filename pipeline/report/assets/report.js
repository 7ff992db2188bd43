"use strict";

const byId = (id) => document.getElementById(id);
const NO_TIMES = "This needs completion times (duration_s) on tasks that several workers answered.";

// Shows a section's content, or in its place the reason why there is none.
function reveal(id, hasContent, otherwise) {
  byId(id).querySelector(".content").hidden = !hasContent;
  byId(id).querySelector(".empty").textContent = hasContent ? "" : otherwise;
  return hasContent;
}

function showCrowd({ figures, windows }) {
  const figure = ([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value));
  byId("crowd-figures").replaceChildren(...Object.entries(figures).map(figure));
  const otherwise = windows.time.length
    ? "This run is one window. To see change over time, run it with --window, such as --window 1h."
    : "No window has closed yet.";
  if (reveal("crowd", windows.time.length > 1, otherwise)) return plotEstimates(windows);
}

function showTasks(tasks) {
  if (!reveal("tasks", tasks.total > 0, "No task has a decision, apart from any gold.")) return;
  showTable(byId("task-table"), {
    ...tasks,
    noun: "tasks",
    columns: [
      { key: "task", label: "Task", kind: "name", format: asText },
      { key: "label", label: "Label", kind: "name", format: asText },
      { key: "status", label: "Status", format: asWords },
      { key: "confidence", label: "Confidence", kind: "number", format: asPercent },
      { key: "answers", label: "Answers", kind: "number", format: asCount },
      { key: "skips", label: "Skips", kind: "number", format: asCount },
    ],
  });
  return plotConfidence(tasks);
}

function showWorkers(workers, choose) {
  if (!reveal("workers", workers.total > 0, "No worker has answered.")) return;
  const link = (name, row) => element("button", { className: "link", onclick: () => choose(row) }, name);
  const number = (key, label, format, help) => ({ key, label, format, help, kind: "number" });
  showTable(byId("worker-table"), {
    ...workers,
    noun: "workers",
    columns: [
      { key: "worker", label: "Worker", kind: "name", format: link },
      { key: "verdict", label: "Verdict", format: asBadge },
      number("answers", "Answers", asCount),
      number("skips", "Skips", asCount),
      number("accuracy", "Accuracy", asPercent, "Estimated share of right answers"),
      number("raykar_yu", "Informative", asScore, "Raykar-Yu score: 0 says nothing about the label, 1 everything"),
      number("timing_score", "Timing", asScore, "Higher is more diligent"),
      number("spam_probability", "Spam", asPercent, "The probability of no information and no effort"),
      { key: "reason", label: "Reason", kind: "sentence", format: asText },
    ],
  });
}

function showEffort({ data, plotted, plottable }, choose) {
  if (!reveal("effort", plotted.length > 0, `No worker has both scores yet. ${NO_TIMES}`)) return;
  const who = plottable > plotted.length ? `The ${asCount(plotted.length)} busiest of the` : "All";
  byId("scatter-note").textContent =
    `${who} ${asCount(plottable)} workers with both scores. Choose a point to see that worker's times.`;
  return plotEffort(data, plotted, choose);
}

function showWorker({ workers: { data }, times }, row) {
  const own = times[row];
  byId("worker-choice").value = data.worker[row];
  const timing = `timing score ${asScore(data.timing_score[row])}`;
  const pearson = `Pearson's r on raw seconds ${asScore(data.timing_pearson[row])}`;
  const evidence = own
    ? `Showing ${asCount(own.task.length)} of ${asCount(data.answers[row])} answers: ${timing}, ${pearson}.`
    : "This page holds no times for this worker.";
  byId("worker-card").replaceChildren(
    element("p", {}, asBadge(data.verdict[row])),
    element("p", {}, data.reason[row]),
    element("p", { className: "note" }, evidence),
  );
  byId("worker-times").hidden = !own;
  if (own) return plotTimes(own, data.verdict[row]);
}

function showTimes(project) {
  const names = project.workers.data.worker;
  const timed = Object.keys(project.times).map(Number);
  if (!reveal("times", timed.length > 0, NO_TIMES)) return;
  const suggestions = timed.slice(0, 500).map((row) => element("option", { value: names[row] }));
  byId("timed-workers").replaceChildren(...suggestions);
  byId("worker-choice").oninput = ({ target }) => {
    const row = names.indexOf(target.value);
    if (row >= 0) showWorker(project, row);
  };
  return showWorker(project, timed[0]);
}

function showPairs(selections) {
  const otherwise = "No two of the busiest workers share three timed tasks.";
  if (!reveal("pairs", selections.length > 0, otherwise)) return;
  const menu = byId("selection");
  menu.replaceChildren(...selections.map(({ name }) => element("option", {}, name)));
  menu.onchange = () => {
    const selection = selections[menu.selectedIndex];
    byId("heat-note").textContent = selection.note;
    return plotPairs(selection);
  };
  return menu.onchange();
}

async function showProject(projects, index) {
  const project = projects[index];
  document.body.ariaBusy = "true";
  for (const block of document.querySelectorAll("[data-project]")) {
    block.hidden = Number(block.dataset.project) !== index;
  }
  const choose = (row) => {
    showWorker(project, row);
    byId("times").scrollIntoView();
  };
  await Promise.all([
    showCrowd(project.crowd),
    showTasks(project.tasks),
    showWorkers(project.workers, choose),
    showEffort(project.workers, choose),
    showTimes(project),
    showPairs(project.pairs),
  ]);
  document.body.ariaBusy = "false";
}

async function start() {
  const bytes = Uint8Array.from(atob(byId("data").textContent), (letter) => letter.charCodeAt(0));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const projects = await new Response(json).json();
  const menu = byId("project");
  menu.onchange = () => showProject(projects, menu.selectedIndex);
  await menu.onchange();
}

start();
