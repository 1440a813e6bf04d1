// What the page shows is all in its address, so links can be shared and Back works.

export function here() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const page = (name) => Math.min(1e6, Math.max(0, parseInt(fields.get(name), 10) || 0));
  return {
    domain: fields.get("domain"),
    search: fields.get("search") ?? "",
    node: fields.get("node"),
    pod: fields.get("pod"),
    page: page("page"),
    podPage: page("podPage"),
  };
}

// The address of the page with these changes. Null removes a field.
export function link(changes) {
  const fields = new URLSearchParams(location.hash.slice(1));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) fields.delete(name);
    else fields.set(name, value);
  }
  return `#${fields}`;
}
