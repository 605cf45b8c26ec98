// A table, which a narrow window shows as a card for each row.

import { h } from "./dom.js";

/**
 * A column is its heading, its classes and what it shows of a row. On a card, the "name" leads, a "wide" cell has a
 * line of its own, and an "extra" one is left out. `name` is for steady.js.
 */
export function table(name, columns, rows, idOf) {
  const cells = (row) => columns.map(([heading, kind, show]) => h("td", { class: kind, "data-label": heading }, show(row)));
  return h("table",
    h("thead", h("tr", columns.map(([heading, kind]) => h("th", { class: kind, scope: "col" }, heading)))),
    h("tbody", { "data-steady": name },
      rows.map((row) => h("tr", { key: idOf(row), class: [row.tone, row.missing && "missing"].filter(Boolean).join(" ") }, cells(row)))));
}
