// Links, the search box, Back and the keyboard, and where each leaves the reader's focus and scroll position.

import { closeLink, detailOf, here, link } from "./place.js";

const TYPING_MS = 250;
const SCROLLING_MS = 150;

const search = document.getElementById("search");
const details = document.getElementById("details");
// As in the style sheet: the details are then a sheet that covers the page.
const narrow = matchMedia("(max-width: 980px)");
// What the reader was last looking at, and the link with which they opened the details.
let seen = { ...here(), arriving: true };
let opener = null;
let scrollTarget = history.state?.scrollY;

// `onMove` is to draw the new place, and then to call `arrive`.
export function watchNavigation(onMove) {
  // The browser would restore the position before the view is drawn.
  history.scrollRestoration = "manual";
  const go = (address, state = {}) => {
    rememberScroll();
    if (address !== (location.hash || "#")) history.pushState(state, "", address);
    onMove();
  };
  document.addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href^='#']");
    if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (anchor.dataset.skipTo) return reveal(document.getElementById(anchor.dataset.skipTo));
    if (!details.contains(anchor)) opener = anchor;
    go(anchor.getAttribute("href"));
    showSearch();
  });
  addEventListener("popstate", () => {
    scrollTarget = history.state?.scrollY;
    showSearch();
    onMove();
  });
  addEventListener("keydown", (event) => {
    if (event.target === search) return;
    if (event.key === "Escape" && detailOf(here())) go(closeLink());
    if (event.key === "/") {
      event.preventDefault();
      search.focus();
    }
  });
  search.addEventListener("input", debounced(TYPING_MS, () => {
    const address = link({ search: search.value.trim() || null, page: null, podPage: null });
    // One search is one step back, however many keys it took.
    if (!history.state?.searchedFrom) return go(address, { searchedFrom: link({}) });
    if (address === history.state.searchedFrom) return history.back();
    history.replaceState(history.state, "", address);
    onMove();
  }));
  addEventListener("scroll", debounced(SCROLLING_MS, rememberScroll));
  narrow.addEventListener("change", coverPage);
  showSearch();
}

// Brings what the reader asked for into view. Where they have not moved, it does nothing.
export function arrive() {
  const [before, now] = [seen, here()];
  seen = now;
  coverPage();
  const cards = document.getElementById("cards");
  if (detailOf(now) && (before.arriving || detailOf(now) !== detailOf(before))) {
    details.scrollTop = details.parentElement.scrollTop = 0;
    details.focus({ preventScroll: true });
    if (!narrow.matches && details.getBoundingClientRect().top < 0) details.scrollIntoView();
    if (!narrow.matches && details.getBoundingClientRect().top > innerHeight / 2) details.scrollIntoView();
  } else if (detailOf(before) && !detailOf(now)) {
    (opener?.isConnected ? opener : cards).focus({ preventScroll: true });
  } else if (now.search !== before.search) {
    cards.scrollIntoView({ block: cards.getBoundingClientRect().top < 0 ? "start" : "nearest" });
  } else if (now.domain !== before.domain || now.page !== before.page) {
    reveal(cards);
  }
  if (scrollTarget !== undefined) scrollTo(0, scrollTarget);
  scrollTarget = undefined;
}

function reveal(section) {
  const { top } = section.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) section.scrollIntoView();
  section.focus({ preventScroll: true });
}

// The keyboard must not reach what the sheet hides.
function coverPage() {
  const covered = narrow.matches && Boolean(detailOf(here()));
  for (const section of document.querySelectorAll("main > section, aside > section, .skip")) section.inert = covered;
}

function rememberScroll() {
  if (scrollTarget === undefined) history.replaceState({ ...history.state, scrollY }, "");
}

function showSearch() {
  if (search.value.trim() !== here().search) search.value = here().search;
}

function debounced(milliseconds, act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, milliseconds);
  };
}
