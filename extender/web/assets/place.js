// What the page shows is all in its address, so links can be shared and Back works.

// The fields that open something beside the map. A link opens one at a time.
export const DETAILS = ["node", "pod", "group", "plan"];

const fields = () => new URLSearchParams(location.hash.slice(1));

// A search has pages of its own, so that clearing it leads back to where the reader was.
const FOUND_PAGES = { page: "foundPage", podPage: "foundPodPage" };
export const pageField = (name) => (fields().get("search") ? FOUND_PAGES[name] : name);

export function here() {
  const given = fields();
  const page = (name) => Math.min(1e6, Math.max(0, parseInt(given.get(pageField(name)), 10) || 0));
  return {
    ...Object.fromEntries(DETAILS.map((name) => [name, given.get(name) || null])),
    teams: given.get("teams") || null,
    domain: given.get("domain"),
    fault: given.get("fault") || null,
    owner: given.get("owner") || null,
    search: given.get("search") ?? "",
    page: page("page"),
    podPage: page("podPage"),
  };
}

// The address of the page with these changes. Null removes a field.
export function link(changes) {
  const changed = fields();
  if ("search" in changes) Object.values(FOUND_PAGES).forEach((name) => changed.delete(name));
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) changed.delete(name);
    else changed.set(name, value);
  }
  return `#${String(changed).replaceAll("%2F", "/")}`;
}

export const closeLink = (changes) => link({ ...Object.fromEntries(DETAILS.map((name) => [name, null])), ...changes });
export const openLink = (detail, name) => closeLink({ [detail]: name });

export function titleOf(place) {
  const open = [place.node, place.pod, place.group?.replace("/", " "), place.plan && "Capacity plan"].find(Boolean);
  const around = place.search ? [`“${place.search}”`] : [place.teams && "Teams", place.fault, place.domain];
  return [...(open ? [open] : around), "cardledger"].filter(Boolean).join(" · ");
}

export const detailOf = (place) => DETAILS.filter((name) => place[name]).map((name) => `${name}=${place[name]}`).join("&");
