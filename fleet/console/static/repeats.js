// The second half of a double click, and the repeats of a key that is held down, must not reach a control that the
// first has just brought up.

const controlAt = (event) => event.target.closest?.("button, a, input") ?? event.target;

export function ignoreRepeats() {
  let first;
  const ignoreIfElsewhere = (event) => {
    if (event.detail < 2 || controlAt(event) === first) return;
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("mousedown", (event) => (event.detail < 2 ? (first = controlAt(event)) : ignoreIfElsewhere(event)), true);
  addEventListener("click", ignoreIfElsewhere, true);
  addEventListener("keydown", (event) => {
    if (event.repeat && (event.key === "Enter" || (event.key === " " && event.target.matches("button")))) event.preventDefault();
  }, true);
}
