"use strict";

const PAGE_ROWS = 10;

// Strings become text nodes, so a user's text is never parsed as markup.
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const orDash = (format) => (value) => (value === null ? "–" : format(value));
const asText = orDash(String);
const asWords = (value) => value.replaceAll("_", " ");
const asCount = orDash((value) => value.toLocaleString("en"));
const asPercent = orDash((value) => (value > 0.99 && value < 1 ? ">99%" : `${Math.round(100 * value)}%`));
const asScore = orDash((value) => value.toFixed(2));
const asBadge = (verdict) => element("span", { className: `badge ${verdict}` }, asWords(verdict));

// A sortable, searchable table over `data`, which holds an array for each column.
// Only one page of rows is ever in the document, so its length does not matter.
function showTable(container, { data, columns, total, noun }) {
  const all = Array.from(data[columns[0].key], (_, row) => row);
  const collator = new Intl.Collator("en", { numeric: true });
  const searched = columns.filter((column) => column.kind !== "number");
  let sorted = all;
  let shown = all;
  let first = 0;
  let haystack;

  const search = element("input", { type: "search", placeholder: `Search ${noun}` });
  const position = element("span", { className: "note position" });
  const back = element("button", { ariaLabel: "Previous page" }, "‹");
  const forward = element("button", { ariaLabel: "Next page" }, "›");
  const body = element("tbody");
  const headings = columns.map((column) => {
    const button = element("button", { title: column.help ?? "" }, column.label);
    const heading = element("th", { className: column.kind ?? "", scope: "col" }, button);
    button.onclick = () => sortBy(column, heading);
    return heading;
  });

  function sortBy(column, heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of headings) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const values = data[column.key];
    const compare = column.kind === "number" ? (a, b) => a - b : collator.compare;
    const known = all.filter((row) => values[row] !== null);
    known.sort((a, b) => sign * compare(values[a], values[b]));
    sorted = known.concat(all.filter((row) => values[row] === null));
    filter();
  }

  function filter() {
    const comparable = (text) => asWords(text.toLowerCase());
    const needle = comparable(search.value.trim());
    haystack ??= all.map((row) => comparable(searched.map(({ key }) => data[key][row]).join("\n")));
    shown = sorted.filter((row) => haystack[row].includes(needle));
    turnTo(0);
  }

  function cell(column, row) {
    const content = column.format(data[column.key][row], row);
    const node = element("td", { className: column.kind ?? "" }, element("span", {}, content));
    node.dataset.label = column.label;
    return node;
  }

  function turnTo(start) {
    first = start;
    const rows = shown.slice(first, first + PAGE_ROWS);
    body.replaceChildren(...rows.map((row) => element("tr", {}, ...columns.map((c) => cell(c, row)))));
    position.textContent = rows.length
      ? `${asCount(first + 1)}–${asCount(first + rows.length)} of ${asCount(shown.length)}`
      : "No match";
    back.disabled = first === 0;
    forward.disabled = first + PAGE_ROWS >= shown.length;
  }

  search.ariaLabel = search.placeholder;
  search.oninput = filter;
  back.onclick = () => turnTo(first - PAGE_ROWS);
  forward.onclick = () => turnTo(first + PAGE_ROWS);
  const pager = element("div", { className: "pager" }, position, back, forward);
  const table = element("table", {}, element("thead", {}, element("tr", {}, ...headings)), body);
  container.replaceChildren(
    element("div", { className: "toolbar" }, search, pager),
    element("div", { className: "scroll" }, table),
  );
  if (total > all.length) {
    const held = `${asCount(all.length)} of ${asCount(total)} ${noun}`;
    const text = `This table holds the ${held} that most need a look. The run's files hold them all.`;
    container.append(element("p", { className: "note" }, text));
  }
  turnTo(0);
}
