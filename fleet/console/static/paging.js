// One page of the open list, with a line above it that says what it is.

import { h } from "./dom.js";
import { clock, count, sentence } from "./format.js";
import { readList, turnTo } from "./read_list.js";
import { state } from "./state.js";
import { steady } from "./steady.js";
import { table } from "./table.js";
import { button, empty } from "./widgets.js";

/** `none` is the title and text for an empty list. `controls` go before the summary, and `buttons` after it. */
export function page({ columns, idOf, none, summary, controls, buttons }) {
  const { list } = state;
  const { rows, added, missing } = steady("list", list && `${location.hash} ${list.page}`, list?.rows ?? [], idOf);
  const changes = [added > 0 && `${count(added)} new`, missing > 0 && `${count(missing)} gone`].filter(Boolean).join(", ");
  const status = !list ? "Loading…" : list.searching ? "Searching…" : !list.failure && summary;
  return [
    h("div.toolbar",
      controls,
      h("p.summary",
        h("span", status),
        changes && h("span.held", ` ${changes}. Rows stay put while you choose.`),
        list?.now && !list.live && !list.searching && h("span", ` As of ${clock(list.now)}.`)),
      h("div.buttons", list && !list.live && !list.searching && button("Refresh", readList, { class: "small" }), buttons),
      pager()),
    list?.failure && !state.failure && h("p.banner.bad", { role: "alert" }, sentence(list.failure.message)),
    list?.skipped?.length > 0 && h("p.banner.warn", `These profiles could not be searched: ${list.skipped.join(", ")}.`),
    rows.length > 0 && table("list", columns, rows, idOf),
    list && !rows.length && !list.searching && !list.failure &&
      (list.page ? empty("There are no more", "The rest are on earlier pages.") : empty(...none)),
    rows.length > 0 && list.cursor && !list.searching && h("footer", button("Next page", nextFromBelow, { class: "small" })),
  ];
}

const hasNext = ({ list, cursors }) => Boolean(list?.cursor) && !list.searching && list.page === cursors.length;
const next = () => hasNext(state) && turnTo([...state.cursors, state.list.cursor]);

function nextFromBelow() {
  next();
  document.querySelector(".pager button:last-child").focus();
}

function pager() {
  const { list, cursors } = state;
  return ((list?.cursor && !list.searching) || cursors.length > 0 || list?.page > 0) && h("div.pager", { class: !cursors.length && "first" },
    h("span.muted", { "aria-live": "polite" }, `Page ${list.page + 1}`),
    button("Previous", () => turnTo(cursors.slice(0, -1)), { class: "small", unusable: !cursors.length }),
    button("Next", next, { class: "small", unusable: !hasNext(state) }));
}
