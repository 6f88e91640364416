// The list of classes, and the one that is being drawn.

import { byId, element, icon, notify } from "./dom.js";
import { labelledPixels } from "./labels.js";
import { edit } from "./saving.js";
import { classOf, state, watch } from "./state.js";
import { map } from "./viewer.js";

const KEYED_CLASSES = 9;
const compact = new Intl.NumberFormat("en", { notation: "compact" });
const rows = new Map();

/** The map fires "classchange" when the user chooses another. */
export let activeCode = null;

export function chooseClass(code) {
  activeCode = code;
  markActive();
  map.fire("classchange");
}

export function chooseClassAt(position) {
  if (position < state.classes.length) chooseClass(state.classes[position].code);
}

function markActive() {
  for (const [code, row] of rows) row.classList.toggle("active", code === activeCode);
}

function showCounts() {
  for (const [code, row] of rows) row.querySelector(".note").textContent = `${compact.format(labelledPixels(code))} px`;
}

function makeRow({ code }, position) {
  const { title, colour } = classOf(code);
  const recolour = (event) => edit("recolour-class", { code, colour: event.target.value });
  const name = element("button", { className: "name clipped", title, onclick: () => chooseClass(code) }, title);
  name.ondblclick = () => rename(name, code);
  const button = (action, hint, onclick) => element("button", { className: "icon", title: hint, onclick }, icon(action));
  return element(
    "li",
    {},
    element("input", { type: "color", value: colour, title: `Colour of ${title}`, onchange: recolour }),
    name,
    element("span", { className: "note" }),
    position < KEYED_CLASSES ? element("kbd", {}, position + 1) : "",
    button("rename", `Rename ${title}`, () => rename(name, code)),
    button("delete", `Delete ${title}`, () => remove(code, title)),
  );
}

function rename(button, code) {
  const before = button.textContent;
  const input = element("input", { className: "name", value: before, maxLength: 80, ariaLabel: "The class's name" });
  input.onkeydown = (event) => {
    if (event.key === "Escape") input.value = before;
    if (event.key === "Escape" || event.key === "Enter") input.blur();
  };
  input.onblur = () => {
    input.replaceWith(button);
    if (input.value !== before) edit("rename-class", { code, name: input.value });
  };
  button.replaceWith(input);
  input.select();
}

async function remove(code, title) {
  if (await edit("delete-class", { code })) notify(`Deleted ${title} and its labels. Undo brings them back.`);
}

async function add() {
  const input = byId("new-class");
  const name = input.value;
  if (!name.trim()) return input.focus();
  input.value = "";
  input.blur();
  if (await edit("add-class", { name })) chooseClass(state.classes.at(-1).code);
  else input.value ||= name;
}

function showClasses(classes) {
  rows.clear();
  classes.forEach((one, position) => rows.set(one.code, makeRow(one, position)));
  byId("classes").replaceChildren(...rows.values());
  if (!rows.has(activeCode)) activeCode = classes[0]?.code ?? null;
  markActive();
  showCounts();
}

byId("add-class").onclick = add;
byId("new-class").onkeydown = (event) => {
  if (event.key === "Enter") add();
  if (event.key === "Escape") event.target.blur();
};
map.on("labelschange", showCounts);
watch((now) => now.classes, showClasses);
