// Keeps rows where they are while someone is choosing among them: with the pointer, with the keyboard, or in a dialog.

// A pointer that has been left somewhere must not keep a profile that gets stuck from rising to the top.
const RESTING_MS = 5000;

const drawn = new Map();
let usedAt = 0;
let usesTouch = false;
let offset = 0;

// A touch leaves `:hover` set until the next one.
for (const kind of ["pointerdown", "pointermove"]) {
  addEventListener(kind, (event) => ([usesTouch, usedAt] = [event.pointerType === "touch", performance.now()]), true);
}
addEventListener("keydown", () => (usedAt = performance.now()), true);

const isPointedAt = (element) => !usesTouch && element.matches(":hover");

/** Rows that have buttons are held for as long as it takes. */
function isHeld(name) {
  const element = document.querySelector(`[data-steady="${name}"]`);
  if (!element || (!element.querySelector("button") && performance.now() - usedAt > RESTING_MS)) return false;
  return isPointedAt(element) || element.querySelector(":focus-visible") || document.querySelector("dialog[open]");
}

/**
 * The rows to draw in the element that has `data-steady` set to `name`. While it is held, these are the rows that it
 * has already, brought up to date or marked as `missing`, and `added` counts those that wait to be shown.
 * A change of `view`, such as another page, always draws anew.
 */
export function steady(name, view, rows, idOf) {
  const before = drawn.get(name);
  let added = 0;
  if (before?.view === view && before.rows.length && isHeld(name)) {
    const current = new Map(rows.map((row) => [idOf(row), row]));
    rows = before.rows.map((row) => current.get(idOf(row)) ?? { ...row, missing: true });
    added = current.size - rows.filter((row) => !row.missing).length;
  }
  drawn.set(name, { view, rows });
  return { rows, added, missing: rows.filter((row) => row.missing).length };
}

export const forgetRows = () => drawn.clear();

/** Calls `redraw`. If that makes what is above the rows grow or shrink, they still stay under the pointer. */
export function keepingPlace(redraw) {
  const rows = [...document.querySelectorAll("main [data-steady]")].find(isPointedAt);
  const top = rows?.getBoundingClientRect().top;
  redraw();
  const moved = () => rows.getBoundingClientRect().top - top;
  if (rows?.isConnected && Math.abs(moved()) >= 1) {
    scrollBy(0, moved());
    // A short page cannot scroll.
    offset -= moved();
  } else if (!rows?.isConnected) offset = 0;
  document.documentElement.style.setProperty("--rows-offset", `${offset}px`);
}
