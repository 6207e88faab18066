// Describes elements, and brings the page in line with a description.
// Elements are changed in place, so focus, selection, scrolling and open folds outlast a live update.
// A string only ever becomes a text node: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
const drawn = new WeakMap();

/** `h("a.row", {href}, "text")`. The properties are optional; null and false are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const given = first?.constructor === Object && !(first.isNode === h) ? children.shift() : {};
  const { key, ...props } = given;
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { isNode: h, tag, key, props, children };
}

export function patch(parent, ...children) {
  const keyed = new Map();
  const unkeyed = new Map();
  for (const node of parent.childNodes) {
    const was = drawn.get(node) ?? {};
    if (was.key === undefined) unkeyed.set(was.place, node);
    else keyed.set(was.key, node);
  }
  // A gap keeps its place, so that what follows it is not mistaken for something else.
  const nodes = children.flat(Infinity).flatMap((child, place) => {
    if (child === null || child === undefined || child === false || child === "") return [];
    const wanted = child.isNode === h ? { ...child, place } : { text: String(child), place };
    const old = wanted.key === undefined ? unkeyed.get(place) : keyed.get(wanted.key);
    keyed.delete(wanted.key);
    return [draw(old && drawn.get(old).tag === wanted.tag ? old : create(parent, wanted), wanted)];
  });
  arrange(parent, nodes);
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const inDrawing = tag === "svg" || parent.namespaceURI === SVG;
  return inDrawing ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function draw(node, wanted) {
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, wanted);
  if (!wanted.tag) {
    if (node.textContent !== wanted.text) node.textContent = wanted.text;
    return node;
  }
  for (const name of Object.keys({ ...before, ...wanted.props })) {
    if (before[name] !== wanted.props[name]) assign(node, name, wanted.props[name]);
  }
  patch(node, wanted.children);
  return node;
}

function assign(node, name, value) {
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name === "value") node.value = value ?? "";
  else if (name === "open")
    node.open ||= value; // only the reader closes a fold
  else if (name.startsWith("--")) node.style.setProperty(name, value ?? null);
  else if (value === null || value === undefined || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

function arrange(parent, nodes) {
  const staying = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!staying.has(node)) node.remove();
  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  // Moving an element takes its focus away.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}
