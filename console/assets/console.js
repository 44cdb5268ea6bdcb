// Every page works without this script. It keeps live pages current, carries a long search on, and spares a few clicks.
"use strict";

const pause = 2000; // The server takes a reading every three seconds, and counts on being asked in each.
const patience = 15000;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// fetchPage returns one of the console's pages, whatever its status, and throws if something else answers.
async function fetchPage(address) {
  const url = new URL(address, location.href);
  url.username = url.password = ""; // fetch refuses a login in the address, and the browser remembers it anyway.
  const response = await fetch(url, { signal: AbortSignal.timeout(patience) });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.querySelector("main#content")) throw new Error(`The answer has the status ${response.status}.`);
  return page;
}

// swap replaces a part of the page with its twin in another, and keeps what is open and what has the focus.
function swap(selector, page) {
  const [old, fresh] = [one(selector), page.querySelector(selector)];
  if (old.isEqualNode(fresh)) return;
  const twinsOf = (element, part) => [...part.querySelectorAll(element.localName)]
    .filter((other) => other.id === element.id && other.getAttribute("href") === element.getAttribute("href"));
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const place = focused && twinsOf(focused, old).indexOf(focused);
  for (const details of old.querySelectorAll("details[open]")) page.getElementById(details.id)?.setAttribute("open", "");
  old.replaceWith(fresh);
  if (focused) (twinsOf(focused, fresh)[place] ?? fresh).focus({ preventScroll: true });
}

// A click that begins on one element and ends on its twin is lost, and so is a selection.
let isPressed = false;
addEventListener("pointerdown", () => (isPressed = true));
for (const type of ["pointerup", "pointercancel", "blur", "contextmenu"]) addEventListener(type, () => (isPressed = false));
const isInUse = () => isPressed || (!getSelection().isCollapsed && one("main").contains(getSelection().anchorNode));

async function keepLive() {
  if (!one("main[data-live]")) return;
  setTimeout(async () => {
    if (!document.hidden) {
      try {
        const page = await fetchPage(location.href);
        one("#offline").hidden = true;
        if (!isInUse()) {
          swap("main", page);
          swap("#sections", page);
          document.title = page.title;
        }
      } catch {
        one("#offline").hidden = false;
      }
    }
    start();
  }, one("main [aria-busy]") ? pause / 4 : pause);
}

// searchOn follows a search that has found nothing yet, until it does, or its button is clicked to stop it.
async function searchOn() {
  let isStopped = false;
  for (let link; !isStopped && (link = one("[data-search-on]")); ) {
    link.textContent = "Stop searching";
    link.setAttribute("aria-busy", "true");
    link.onclick = (event) => {
      event.preventDefault();
      isStopped = true;
    };
    const page = await fetchPage(link.href).catch(() => null);
    if (!page?.querySelector("#results")) return location.assign(link.href); // That page says what is wrong.
    history.replaceState(null, "", link.href);
    swap("#results", page);
  }
  showTicks();
}

function showTicks() {
  const boxes = all("input[type=checkbox][name=id]");
  const ticked = boxes.filter((box) => box.checked).length;
  for (const button of all("[data-needs-tick]")) button.disabled = ticked === 0;
  for (const box of all("[data-tick-all]")) {
    box.checked = ticked > 0 && ticked === boxes.length;
    box.indeterminate = ticked > 0 && ticked < boxes.length;
  }
}

addEventListener("change", ({ target }) => {
  if (target.matches("[data-tick-all]")) for (const box of all("input[type=checkbox][name=id]")) box.checked = target.checked;
  showTicks();
});

// An action or a count can take a while, and must not be sent twice meanwhile.
addEventListener("submit", (event) => {
  if (event.submitter?.hasAttribute("aria-busy")) event.preventDefault();
  event.submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => {
  for (const button of all("button[aria-busy]")) button.removeAttribute("aria-busy");
  showTicks();
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, select") && one("#find")) {
    event.preventDefault();
    one("#find").focus();
  }
});

function start() {
  keepLive();
  searchOn();
}
start();
