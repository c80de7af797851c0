// Text only ever enters the page as text nodes.

const UNSAFE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const RIGHT_TO_LEFT = /^\P{L}*[\p{sc=Hebrew}\p{sc=Arabic}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;

const byId = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function printable(text) {
  return text.replace(UNSAFE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.filter(Boolean)) element.append(child instanceof Node ? child : printable(child));
  return element;
}

function button(label, onclick) {
  return Object.assign(make("button", "", label), { type: "button", onclick });
}

/** `dir="auto"` wouldn't look inside parts that have a direction of their own. */
function directed(element, text) {
  element.dir = RIGHT_TO_LEFT.test(text) ? "rtl" : "ltr";
  return element;
}

/** Its content is made when it is first opened. */
function folded(title, content, open = false) {
  const element = Object.assign(make("details", "", make("summary", "", title), open && content()), { open });
  if (!open) element.addEventListener("toggle", () => element.append(content()), { once: true });
  return element;
}
