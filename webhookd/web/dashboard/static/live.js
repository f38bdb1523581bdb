// A page with `data-live` is replaced whole or not at all. One with `data-list` changes only when its reader asks.
const EVERY = 2000;
const [toggle, why, offer] = ["live", "why", "catch-up"].map((id) => document.getElementById(id));
const all = (root, selector) => [...root.querySelectorAll(selector)];
const box = (element) => element.getBoundingClientRect();
const headline = (root) => all(root, "h1, h1 + .badge").map((each) => each.textContent).join(", ");
const timeless = (root) => root.innerHTML.replace(/(<time \S+").*?<\/time>/g, "$1");
const list = () => page.querySelector("[data-list]");
let page = document.getElementById("page") ?? document.body;
let shown = timeless(page); // as it was served
let latest, frozen;

function say(label, tone, reason = "", action = "") {
  toggle.textContent = frozen ? "Frozen" : label;
  toggle.className = `quiet dot ${frozen ? "idle" : tone}`;
  if (why.textContent !== reason) why.textContent = reason; // or it would be read out again
  offer.textContent = action;
}

function localise() {
  for (const time of all(page, "time")) {
    const at = new Date(time.dateTime);
    time.title = at.toLocaleString();
    const isToday = at.toDateString() === new Date().toDateString();
    // "5s ago" would not stay true in a list that stands still.
    if (list()) time.textContent = isToday ? at.toLocaleTimeString() : time.title;
  }
}

// What an element is, wherever it stands. A button that would do anything else is another button.
function key(element) {
  const { id, dataset } = element.closest("[id], [data-key]");
  const { tagName, href, name, form } = element;
  const fields = element.matches("form button") && all(form, "[type=hidden]:not([name=form_token])").map((each) => each.outerHTML);
  const choice = element.matches("form button, option, [type=checkbox]") && element.value + element.textContent;
  return [id, dataset.key, tagName, href, name, form?.getAttribute("action"), fields, choice].join();
}

// Show `fresh`, unless that would disturb a person who has not asked for it. Returns whether it did.
function replace(fresh, asked) {
  const busy = page.querySelector(":read-write:focus, select:focus, :active, [aria-busy]") || !getSelection().isCollapsed;
  if (busy && !asked) return false;
  const parts = "a, button, input:not([type=hidden]), textarea, option, details, summary, pre, tr, section[id]";
  const spare = {};
  for (const each of all(fresh, parts)) (spare[key(each)] ??= []).push(each);
  const twins = new Map(all(page, parts).map((each) => [each, spare[key(each)]?.shift()]));
  page.after(fresh); // to be measured; nothing is drawn before one of the two has gone
  for (const state of ["open", "value", "checked", "selected", "scrollTop", "scrollLeft"]) {
    for (const [old, twin] of twins) if (twin && old[state] !== twin[state]) twin[state] = old[state];
  }
  const drop = (old) => box(twins.get(old)).top - box(fresh).top - (box(old).top - box(page).top);
  const read = scrollY > 0 && all(page, "section[id]").find((each) => twins.get(each) && box(each).top > 0 && box(each).top < innerHeight);
  const scroll = read ? drop(read) : 0;
  const stays = (old) => twins.get(old) && Math.hypot(drop(old) - scroll, box(twins.get(old)).left - box(old).left) < 2;
  const used = [...all(page, ":focus-visible"), ...all(page, ":read-write").filter((each) => each.value !== each.defaultValue)];
  const pointedAt = matchMedia("(hover: hover)").matches ? all(page, ":is(form button, .button, .deliveries tr):hover") : [];
  if (!asked && !(used.every((each) => twins.get(each)) && pointedAt.every(stays))) {
    fresh.remove();
    return false;
  }
  // Any other button takes no click for a moment: see `arriving` in base.css.
  for (const old of all(page, "button").filter(stays)) twins.get(old).classList.toggle("settled", !old.getAnimations().length);
  const [focused, top] = [twins.get(document.activeElement), scrollY + scroll];
  page.remove();
  [page, shown] = [fresh, timeless(latest)];
  localise();
  scrollTo(scrollX, top);
  focused?.focus({ preventScroll: true });
  return true;
}

// A row that has only moved up from the next page is not new.
function news() {
  const [old, rows] = [page, latest].map((root) => all(root, "tbody tr"));
  const [ids, at] = [old.map((row) => row.id), (row) => row.querySelector(".time time").dateTime];
  const last = rows.findLastIndex((row) => ids.includes(row.id));
  const count = rows.filter((row, index) => !ids.includes(row.id) && (index < last || at(row) > at(old[0]))).length;
  return count ? `${count}${count === rows.length && latest.querySelector("[rel=next]") ? "+" : ""} new` : "changes";
}

function update(asked) {
  const [times, now] = [all(latest, "time"), headline(latest)];
  if (timeless(latest) === shown) {
    if (!list()) all(page, "time").forEach((time, index) => (time.textContent = times[index].textContent));
  } else if (list()?.querySelector("tr") && !asked) {
    return say("Live", "good", "", `Show ${news()}`);
  } else if (!replace(document.importNode(latest, true), asked)) {
    return say("Not live", "warn", now === headline(page) ? "" : `This page is out of date. Now: ${now}.`, "Show changes");
  }
  say("Live", "good");
}

async function refresh() {
  const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(60000) });
  if (response.status === 401) return location.reload();
  const answer = new DOMParser().parseFromString(await response.text(), "text/html");
  if (frozen) return;
  if (!response.ok) {
    const words = all(answer, "main h1, main h1 + p").map((each) => each.textContent.replace(/\.?$/, "."));
    return say("Not live", "bad", words.join(" ") || "This page is out of date. Reload it.");
  }
  latest = answer.getElementById("page");
  document.title = answer.title;
  update(false);
}

async function poll() {
  const began = performance.now();
  const late = setTimeout(() => say("Not live", "warn"), 5000);
  if (frozen || document.hidden) say("Not live", "idle");
  else await refresh().catch(() => say("Offline", "bad", "This page is out of date: the service does not answer."));
  clearTimeout(late);
  setTimeout(poll, Math.max(EVERY, 4 * (performance.now() - began))); // a costly page is asked for less often
}

// No page is cached, so Back would bring other rows. The history keeps those that were left.
if (list()) {
  const left = performance.getEntriesByType("navigation")[0].type === "back_forward" && history.state;
  if (left) {
    list().innerHTML = left.list;
    shown = timeless(page);
    scrollTo(0, left.top);
    document.getElementById(left.row)?.querySelector("a")?.focus({ preventScroll: true });
  }
  history.replaceState(left, "");
  addEventListener("click", ({ target }) => {
    history.replaceState({ list: list().innerHTML, top: scrollY, row: target.closest("tr")?.id }, "");
  });
}

localise();
if (page.querySelector("[data-live], [data-list]")) {
  toggle.hidden = false;
  toggle.addEventListener("click", () => {
    frozen = !frozen;
    say("Not live", "idle"); // until an update has come
  });
  offer.addEventListener("click", () => {
    update(true);
    if (list()) scrollTo(0, 0);
    page.parentElement.focus({ preventScroll: true });
  });
  setTimeout(poll, EVERY / 4); // soon, since a repair's result is usually a moment away
}
