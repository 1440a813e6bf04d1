// Builds elements. A string child always becomes a text node, never markup.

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

const shown = new Map();

// Redraws a section only if what it shows has changed, so that focus and selected text survive a refresh.
export function draw(id, facts, build) {
  const section = document.getElementById(id);
  const digest = JSON.stringify(facts);
  if (shown.get(id) === digest) return;
  shown.set(id, digest);
  const focused = section.contains(document.activeElement) && document.activeElement.dataset.key;
  const children = present([build()]);
  section.replaceChildren(...children);
  section.hidden = children.length === 0;
  if (focused) section.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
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
