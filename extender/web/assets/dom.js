// Builds and updates elements. A string child always becomes a text node, never markup.

export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

// Makes a section show `content`, and hides it if there is none. What is there already stays in place, so that
// focus, selected text and the scroll position survive. `data-key` tells an element from its siblings.
export function draw(id, content) {
  const section = document.getElementById(id);
  const focused = document.activeElement;
  const wanted = h("", null, content);
  section.hidden = !wanted.hasChildNodes();
  updateChildren(section, wanted);
  if (!focused.isConnected) section.focus({ preventScroll: true });
  else if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

function updateChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = [...wanted.childNodes].map((child) => {
    const kept = spare.get(identity(child))?.shift();
    return kept ? updated(kept, child) : child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  children.forEach((child, at) => parent.childNodes[at] === child || parent.insertBefore(child, parent.childNodes[at] ?? null));
}

function updated(node, wanted) {
  if (node.isEqualNode(wanted)) return node;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(node, { data: wanted.data });
  for (const name of node.getAttributeNames()) if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The page's policy forbids setting a style as an attribute.
    if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  updateChildren(node, wanted);
  return node;
}

export const number = (value) => value.toLocaleString("en-US");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const share = (used, size) => (size ? Math.min(1, used / size) : 0);
export const percent = (used, size) => `${Math.round(100 * share(used, size))}%`;

export function size(mebibytes) {
  if (mebibytes < 1024) return `${mebibytes} MiB`;
  const [value, unit] = mebibytes < 2 ** 20 ? [mebibytes / 1024, "GiB"] : [mebibytes / 2 ** 20, "TiB"];
  return `${value.toLocaleString("en-US", { maximumFractionDigits: value < 100 ? 1 : 0 })} ${unit}`;
}

export function age(milliseconds) {
  const minutes = Math.floor((Date.now() - milliseconds) / 60000);
  if (minutes < 60) return minutes < 1 ? "under a minute" : `${minutes} min`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}

export const lasting = (seconds) => age(Date.now() - 1000 * seconds);

// The one form of a time: the reader's own, with its zone.
const CLOCK = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" });
export const moment = (iso) => (Date.parse(iso) ? h("time", { datetime: iso, title: iso }, CLOCK.format(new Date(iso))) : iso);

export function heat(used, whole) {
  const part = share(used, whole);
  return part === 0 ? "idle" : part < 0.6 ? "light" : part < 0.9 ? "busy" : "full";
}

// An element whose --share the style sheet turns into a width or a height.
export function filled(selector, used, whole) {
  const element = h(selector);
  element.style.setProperty("--share", share(used, whole));
  return element;
}

export const bar = (used, whole) => h(`span.bar.${heat(used, whole)}`, null, filled("span", used, whole));
