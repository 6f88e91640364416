// Polygons that look mislabelled, and the warnings of training.

import { byId, element, percent, swatch } from "./dom.js";
import { classOf, isCurrent, watch } from "./state.js";
import { goTo } from "./viewer.js";

// The audit names a class by its code and then its name.
const classNamed = (text) => classOf(parseInt(text, 10));

function suspectItem({ row, col, labelled, looks_like: looksLike, share }) {
  const own = classNamed(labelled);
  const text = `${own.title} looks like ${classNamed(looksLike).title}`;
  const button = element("button", { title: "Go to this polygon", onclick: () => goTo(row, col) });
  button.append(swatch(own.colour), text, element("span", { className: "note" }, percent(share)));
  return element("li", {}, button);
}

function show([suspects, warnings]) {
  byId("suspects").replaceChildren(...(suspects ?? []).map(suspectItem));
  byId("warnings").replaceChildren(...warnings.map((text) => element("li", {}, text)));
  byId("review").hidden = !suspects?.length && !warnings.length;
}

watch(({ suspects, warnings, classes }) => [suspects, warnings, classes], show);
watch(({ settled }) => isCurrent(settled), (is) => byId("review").classList.toggle("stale", !is));
