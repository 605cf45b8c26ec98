// Draws a tree of plain objects into the page. It changes only what differs, so that focus, selection and
// scrolling survive a refresh. A string always becomes a text node, and never markup.

const SVG = new Set(["svg", "path", "line"]);
const drawn = new WeakMap();

/** h("td.number.muted", {title}, ...children). `key` names a child that may move, and `vars` sets CSS variables. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object && !rest[0].tag ? { ...rest.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props, children: rest, identity: `${selector} ${props.key ?? ""}` };
}

export function draw(parent, children) {
  const wanted = [children].flat(Infinity).filter((child) => child || child === 0);
  const spare = new Map();
  for (const node of parent.childNodes) {
    const identity = drawn.get(node)?.identity;
    if (!spare.has(identity)) spare.set(identity, []);
    spare.get(identity).push(node);
  }
  const nodes = wanted.map((child) => update(spare.get(child.identity)?.shift() ?? create(child), child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, child) {
  if (!child.tag) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  const before = drawn.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...child.props })) {
    const value = child.props[name];
    if (name === "key" || value === before[name]) continue;
    if (name === "vars") for (const each in value) node.style.setProperty(`--${each}`, value[each]);
    else if (name.startsWith("on")) node[name] = value;
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  drawn.set(node, child);
  draw(node, child.children);
  return node;
}
