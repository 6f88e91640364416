// The settled model's accuracy on labels that it was not trained on, and its confusions.

import { barRow, byId, clipped, element, note, percent, swatch } from "./dom.js";
import { classOf, isCurrent, watch } from "./state.js";

const MOST_CONFUSIONS = 3;
const LEAST_CONFUSION = 0.01;
const matrixDetails = element("details");

const total = (counts) => counts.reduce((sum, count) => sum + count, 0);
const headline = (share, text) => element("p", { className: "figure" }, element("b", {}, percent(share, 1)), note(text));

function confusions({ classes, confusion_matrix: matrix }) {
  const pairs = matrix.flatMap((counts, row) => counts.map((count, col) => ({ row, col, share: count / total(counts) })));
  const wrong = pairs.filter(({ row, col, share }) => row !== col && share >= LEAST_CONFUSION);
  const worst = wrong.sort((one, other) => other.share - one.share).slice(0, MOST_CONFUSIONS);
  const title = (position) => classOf(classes[position].code).title;
  const items = worst.map(({ row, col, share }) =>
    element("li", {}, clipped(`${title(row)} mapped as ${title(col)}`), element("span", {}, percent(share))),
  );
  return items.length ? [element("h3", {}, "Confusions"), element("ul", { className: "pairs" }, ...items)] : [];
}

function matrixTable({ classes, confusion_matrix: matrix }) {
  const heading = ({ code }) => element("th", { title: classOf(code).title }, swatch(classOf(code).colour));
  const rows = matrix.map((counts, row) => {
    const cells = counts.map((count, col) => {
      const cell = element("td", {}, count || "·");
      const hue = row === col ? "34 163 85" : "224 86 75";
      cell.style.background = `rgb(${hue} / ${0.6 * Math.sqrt(count / (total(counts) || 1))})`;
      return cell;
    });
    return element("tr", {}, heading(classes[row]), ...cells);
  });
  const table = element("table", {}, element("tr", {}, element("th"), ...classes.map(heading)), ...rows);
  matrixDetails.replaceChildren(
    element("summary", {}, "Confusion matrix"),
    element("div", { className: "matrix" }, table),
    note("Held-out pixels. Rows are your labels, and columns the map."),
  );
  return matrixDetails;
}

function describe(model) {
  if (!model) return [note("It is measured once there is a model.")];
  const { validation } = model;
  if (!validation) return [note("Not measured yet. Label each class in a second place, so that one can be held out.")];
  if ("recall" in validation) return [headline(validation.recall, "of the labelled class is found")];
  const interval = validation.overall_accuracy_interval;
  const range = interval ? `95% interval ${interval.map((end) => percent(end)).join(" to ")}` : "";
  const untested = validation.not_validated.map((code) => classOf(code).title);
  const bars = validation.classes.map((one) => barRow(classOf(one.code), one.samples ? (one.f1 ?? 0) : null));
  return [
    headline(validation.overall_accuracy, range),
    element("h3", {}, "F1 of each class"),
    element("ul", { className: "bars" }, ...bars),
    untested.length ? note(`Not tested until labelled in a second place: ${untested.join(", ")}.`) : "",
    ...confusions(validation),
    matrixTable(validation),
  ];
}

watch(({ settled, classes }) => [settled, classes], ([model]) => byId("accuracy").replaceChildren(...describe(model)));
watch(({ settled }) => Boolean(settled) && !isCurrent(settled), (is) => byId("accuracy").classList.toggle("stale", is));
