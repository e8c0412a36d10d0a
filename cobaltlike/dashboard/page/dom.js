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

export function patch(parent, wanted) {
  const children = wanted.flat(Infinity).filter(isShown);
  let present = parent.firstChild;
  for (const child of children) {
    let node = present;
    if (node?.nodeName.toLowerCase() !== (child.tag ?? "#text")) {
      node = child.tag ? document.createElement(child.tag) : document.createTextNode("");
      present ? present.replaceWith(node) : parent.append(node);
    }
    if (child.tag) update(node, child);
    else if (node.data !== printable(child)) node.data = printable(child);
    present = node.nextSibling;
  }
  while (present) {
    const next = present.nextSibling;
    present.remove();
    present = next;
  }
}

function update(element, { attributes, children }) {
  const before = element.described ?? {};
  for (const name of Object.keys({ ...before, ...attributes })) {
    const value = attributes[name];
    if (value === before[name]) continue;
    if (name === "style") element.style.cssText = value ?? "";
    else if (name === "value") element.value = value ?? "";
    else if (name.startsWith("on")) element[name] = value ?? null;
    else if (isShown(value)) element.setAttribute(name, printable(value));
    else element.removeAttribute(name);
  }
  element.described = attributes;
  patch(element, children);
}
