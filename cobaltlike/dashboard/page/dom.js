// Views describe elements with h(), and patch() changes only what differs, so that focus,
// selection and scrolling survive. Strings only ever become text or attribute values.

const UNSEEN = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

function printable(text) {
  return String(text).replace(UNSEEN, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

// h("a.cell.free", {href}, "text", [more]); the attributes may be left out.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const isPlain = rest[0]?.constructor === Object && !rest[0].tag;
  const attributes = isPlain ? rest.shift() : {};
  if (classes.length) attributes.class = classes.join(" ");
  return { tag, attributes, children: rest.flat(Infinity).filter(isShown) };
}

const firstLink = (child) => child.attributes?.href ?? child.children?.map(firstLink).find(Boolean);

// An element is only reused for the same thing: a link for its address, a row for its first link.
function identity(child) {
  if (!child.tag) return "#text";
  const isRow = child.tag === "tr" || child.tag === "li";
  return `${child.tag} ${child.attributes.key ?? (isRow ? firstLink(child) : child.attributes.href)}`;
}

export function patch(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, (node) => node.identity);
  const nodes = wanted.flat(Infinity).filter(isShown).map((child) => {
    const node = spare.get(identity(child))?.shift() ?? create(child);
    if (child.tag) update(node, child);
    else if (node.data !== printable(child)) node.data = printable(child);
    return node;
  });
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    // To move an element would take its focus, so the others move around that one.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(child) {
  const node = child.tag ? document.createElement(child.tag) : document.createTextNode("");
  return Object.assign(node, { identity: identity(child) });
}

function update(element, { attributes, children }) {
  const before = element.described ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name] || name === "key") continue;
    if (name === "style") element.style.cssText = value ?? "";
    else if (name === "value") element.value === value || (element.value = value ?? ""); // Or typing would start over.
    else if (name.startsWith("on")) element[name] = value ?? null;
    else if (isShown(value)) element.setAttribute(name, printable(value));
    else element.removeAttribute(name);
  }
  element.described = attributes;
  patch(element, children);
}
