// The table of boxes. It is one tab stop, and the arrow keys move between its rows.

import { getColour } from "./draw.js";
import { createElement, getElement } from "./elements.js";

const PAGE_ROW_COUNT = 10;
const COLUMNS = {
  // Without a refiner, the scores of low ranks are very small.
  Score: ({ score }) => (score < 0.005 ? score.toPrecision(1) : score.toFixed(2)),
  IoU: ({ iou }) => iou?.toFixed(2),
  Class: ({ label, confidence }) => label && `${label} (${confidence.toFixed(2)})`,
  "x1, y1, x2, y2": ({ box }) => box.map(Math.round).join(", "),
};

const table = getElement("rows").firstChild;
const [body] = table.tBodies;

export function renderTable(proposals, hasClasses) {
  const isShown = ([title, formatCell]) => (title === "Class" ? hasClasses : proposals.some(formatCell));
  const columns = Object.entries(COLUMNS).filter(isShown);
  const titles = ["Rank", ...columns.map(([title]) => title)];
  table.tHead.replaceChildren(createElement("tr", ...titles.map((title) => createElement("th", title))));
  body.replaceChildren();
  for (const [index, proposal] of proposals.entries()) {
    const cells = [index + 1, ...columns.map(([, formatCell]) => formatCell(proposal) ?? "–")];
    const row = body.appendChild(createElement("tr", ...cells.map((text) => createElement("td", text))));
    row.style.setProperty("--colour", getColour(index));
    row.tabIndex = index ? -1 : 0;
  }
}

// The callbacks get a row's index. `onHighlight` gets null when no row is pointed at or focused.
export function addTableListeners({ onHighlight, onSelect }) {
  const getIndex = ({ target }) => target.closest("tr")?.sectionRowIndex ?? null;
  body.addEventListener("pointerover", (event) => onHighlight(getIndex(event)));
  body.addEventListener("pointerleave", () => onHighlight(body.querySelector(":focus")?.sectionRowIndex ?? null));
  body.addEventListener("focusout", () => onHighlight(null));
  body.addEventListener("focusin", (event) => {
    body.querySelector("[tabindex='0']").tabIndex = -1;
    event.target.tabIndex = 0;
    // The sticky image would otherwise cover a row that is scrolled to from below.
    if (event.target.matches(":focus-visible")) getElement("viewer").scrollIntoView({ block: "nearest" });
    onHighlight(getIndex(event));
  });
  body.addEventListener("keydown", (event) => {
    if (event.key === "Enter") return onSelect(getIndex(event), event.shiftKey);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE_ROW_COUNT, PageUp: -PAGE_ROW_COUNT, End: Infinity, Home: -Infinity };
    if (!steps[event.key]) return;
    event.preventDefault();
    body.rows[Math.max(0, Math.min(body.rows.length - 1, getIndex(event) + steps[event.key]))].focus();
  });
}
