// Sees that the keyboard's place is never lost.

/** Calls `redraw`. If that removes the focused control, the nearest part of the page that is left takes the focus. */
export function keepingFocus(redraw) {
  const line = [];
  for (let each = document.activeElement; each && each !== document.body; each = each.parentElement) line.push(each);
  redraw();
  if (document.activeElement !== document.body) return;
  line.find((each) => each.isConnected && each.matches("a, button, input, [tabindex]"))?.focus({ preventScroll: true });
}

/** For a new view, as a browser does for a new page. */
export function startAtTop() {
  scrollTo(0, 0);
  document.querySelector("main")?.focus({ preventScroll: true });
}
