// Links, the search box, Back and the keyboard, and where each leaves the reader's focus and scroll position.

import { closeLink, detailOf, here, link } from "./place.js";

const TYPING_MS = 250;
const SCROLLING_MS = 150;

const search = document.getElementById("search");
const cards = document.getElementById("cards");
const details = document.getElementById("details");
// As in the style sheet: the details are then a sheet that covers the page.
const narrow = matchMedia("(max-width: 980px)");
// Each scrolls by itself, and Back restores them all.
const scrollers = [document.scrollingElement, details.parentElement, details];
// What the details and the map last showed, and the link with which the reader opened the details.
let seenDetail = null;
let seenMap = here();
let opener = null;
let hasJustOpened = false;
let scrollTargets = history.state?.scrolls;

// `onMove` is to draw the new place, and to call the `arrive` functions and `restoreScroll` as it does.
export function watchNavigation(onMove) {
  // The browser would restore the position before the view is drawn.
  history.scrollRestoration = "manual";
  const go = (address, state = {}) => {
    rememberScroll();
    scrollTargets = undefined;
    if (address !== (location.hash || "#")) history.pushState(state, "", address);
    onMove();
  };
  document.addEventListener("click", (event) => {
    const anchor = event.target.closest("a[href^='#']");
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    if (anchor) event.preventDefault();
    // The second half of a double click falls on whatever the first has opened.
    if (event.detail > 1 && hasJustOpened) return;
    const before = detailOf(here());
    if (anchor?.dataset.skipTo) {
      if (isCovered()) go(closeLink());
      reveal(document.getElementById(anchor.dataset.skipTo));
    } else if (anchor) {
      if (!details.contains(anchor)) opener = anchor;
      go(anchor.getAttribute("href"));
      showSearch();
    } else if (isCovered() && !event.target.closest("#details, #top")) {
      go(closeLink());
    }
    hasJustOpened = detailOf(here()) !== before;
  });
  addEventListener("popstate", () => {
    scrollTargets = history.state?.scrolls;
    showSearch();
    onMove();
  });
  addEventListener("redirect", onMove);
  addEventListener("keydown", (event) => {
    if (event.target === search) return;
    if (event.key === "Escape" && detailOf(here())) go(closeLink());
    if (event.key === "/") {
      event.preventDefault();
      search.focus();
    }
  });
  search.addEventListener("input", debounced(TYPING_MS, () => {
    // A sheet would cover the result.
    const address = (isCovered() ? closeLink : link)({ search: search.value.trim() || null });
    // One search is one step back, however many keys it took.
    if (!history.state?.searchedFrom) return go(address, { searchedFrom: link({}) });
    if (address === history.state.searchedFrom) return history.back();
    history.replaceState(history.state, "", address);
    onMove();
  }));
  addEventListener("scroll", debounced(SCROLLING_MS, rememberScroll), { capture: true });
  // A reader who scrolls while a slow answer is awaited is not pulled back.
  for (const act of ["wheel", "touchmove"]) addEventListener(act, () => (scrollTargets = undefined), { passive: true });
  narrow.addEventListener("change", coverPage);
  showSearch();
}

// These two bring what the reader asked for into view. Where they have not moved, they do nothing.
export function arriveAtDetails() {
  const [before, now] = [seenDetail, detailOf(here())];
  seenDetail = now;
  coverPage();
  if (document.activeElement === search) return;
  if (now && now !== before) {
    details.scrollTop = details.parentElement.scrollTop = 0;
    details.focus({ preventScroll: true });
    const { top } = details.getBoundingClientRect();
    if (!narrow.matches && (top < 0 || top > innerHeight / 2)) details.scrollIntoView();
  } else if (before && !now) {
    (opener?.isConnected ? opener : cards).focus({ preventScroll: true });
    // The page may have grown behind the details.
    const spot = opener?.isConnected && opener.getBoundingClientRect();
    if (spot && (spot.bottom < 0 || spot.top > innerHeight)) opener.scrollIntoView({ block: "center" });
  }
}

export function arriveAtMap() {
  const [before, now] = [seenMap, here()];
  seenMap = now;
  if (now.search !== before.search) {
    cards.scrollIntoView({ block: narrow.matches || cards.getBoundingClientRect().top < 0 ? "start" : "nearest" });
  } else if (["domain", "fault", "page"].some((field) => now[field] !== before[field])) {
    reveal(cards);
  }
}

// After each part of the page is drawn, since a position can be restored only once there is enough to scroll.
export function restoreScroll({ isLast }) {
  scrollTargets?.forEach((top, at) => (scrollers[at].scrollTop = top));
  if (isLast) scrollTargets = undefined;
}

function reveal(section) {
  const { top } = section.getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) section.scrollIntoView();
  section.focus({ preventScroll: true });
}

const isCovered = () => narrow.matches && Boolean(detailOf(here()));

// The keyboard must not reach what the sheet hides.
function coverPage() {
  for (const section of document.querySelectorAll("main > section, aside > section, .skip")) section.inert = isCovered();
}

function rememberScroll() {
  const scrolls = scrollers.map((each) => each.scrollTop);
  if (scrollTargets === undefined) history.replaceState({ ...history.state, scrolls }, "");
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
