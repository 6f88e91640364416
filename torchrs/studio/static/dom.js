// Making elements. Text is always added as text, so a class's name is never read as HTML.

const SVG = "http://www.w3.org/2000/svg";
const NOTICE_MILLISECONDS = 5000;
let noticeTimer;

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function icon(name) {
  const use = document.createElementNS(SVG, "use");
  use.setAttribute("href", `#icon-${name}`);
  const svg = document.createElementNS(SVG, "svg");
  svg.append(use);
  return svg;
}

export function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = colour;
  return made;
}

export const note = (text) => element("p", { className: "note" }, text);

export const clipped = (text) => element("span", { className: "clipped", title: text }, text);

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;

/** A row of a bar chart, for a class and a share that may be unknown. */
export function barRow({ title, colour }, share) {
  const fill = element("i");
  fill.style.width = percent(share ?? 0, 1);
  fill.style.background = colour;
  const bar = element("span", { className: "bar" }, fill);
  return element("li", {}, swatch(colour), clipped(title), bar, element("span", {}, share === null ? "–" : percent(share)));
}

/** Show a message over the scene for a few seconds. */
export function notify(message) {
  const notice = byId("notice");
  notice.textContent = message;
  notice.hidden = false;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), NOTICE_MILLISECONDS);
}

export function notifyOfError(error) {
  if (error.name !== "AbortError") notify(error.message);
}
