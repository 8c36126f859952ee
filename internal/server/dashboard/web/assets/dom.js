// Pages are built anew for each update, and then patched into the document. What has not changed is not touched,
// so it keeps its focus, selection and scroll position.

const HANDLERS = ["onclick", "oninput", "onchange", "onpointerdown", "onpointermove", "onpointerleave"];

// h makes an element. Strings among its children become text, never markup. Empty children and attributes are left out.
export function h(tag, attributes, ...children) {
  const node = document.createElement(tag), present = (value) => (value ?? false) !== false;
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) node[name] = value;
    else if (present(value)) setAttribute(node, name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => present(child) && child !== ""));
  return node;
}

function setAttribute(node, name, value) {
  // The content security policy forbids a style attribute, but not the style object.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}

// show makes the children of a node in the document like those of a fresh one.
export function show(node, fresh) {
  const focused = document.activeElement;
  patchChildren(node, fresh);
  if (!focused.isConnected && focused.href) {
    // A job's row has gone from one table to another.
    const twins = [...node.querySelectorAll("a")].filter((link) => link.href === focused.href && link.className === focused.className);
    twins[0]?.focus({ preventScroll: true });
  }
}

// Children are matched by their data-key, or else by their tag and class, in order.
function patchChildren(node, fresh) {
  const kind = (child) => `${child.nodeName} ${child.dataset?.key ?? child.classList?.[0]}`;
  const spare = Map.groupBy(node.childNodes, kind);
  const wanted = [...fresh.childNodes].map((child) => {
    const old = spare.get(kind(child))?.shift();
    if (old) patch(old, child);
    return old ?? child;
  });
  for (const old of [...spare.values()].flat()) old.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else node.insertBefore(child, next);
  }
}

function patch(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  if (fresh.hasAttribute("data-keep")) return; // other code fills it
  const { value } = fresh;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) setAttribute(node, name, value);
  for (const name of HANDLERS) node[name] = fresh[name];
  patchChildren(node, fresh);
  if (node.matches("input, select") && node !== document.activeElement) node.value = value;
}
