// Small comforts for forms, rows and snippets.

// A notice describes the click that led here, and would mislead after a reload or in a shared link.
const address = new URL(location);
if (address.searchParams.has("did")) {
  for (const name of ["did", "count", "left", "sending", "late"]) address.searchParams.delete(name);
  history.replaceState(null, "", address);
}

addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.target.hasAttribute("aria-busy")) event.preventDefault(); // a double click
  event.target.setAttribute("aria-busy", "true");
});

// Going back may bring a page as it was left, with the next search typed into it.
addEventListener("pageshow", (event) => {
  for (const form of event.persisted ? document.forms : []) {
    form.removeAttribute("aria-busy");
    if (form.matches("[role=search]")) form.reset();
  }
});

addEventListener("keydown", (event) => {
  const control = document.getElementById({ "/": "search", n: "catch-up" }[event.key]);
  if (!control?.offsetWidth || event.ctrlKey || event.metaKey || event.target.matches("input, select, textarea")) return;
  event.preventDefault();
  control.focus();
  control.select ? control.select() : control.click();
});

// A click anywhere in a row opens it, unless the click ended a selection, or may be selecting its id.
addEventListener("click", (event) => {
  if (event.target.closest("a, .id") || !getSelection().isCollapsed) return;
  const link = event.target.closest("tr")?.querySelector("a.whole");
  if (link) event.ctrlKey || event.metaKey ? open(link.href) : link.click();
});

addEventListener("click", async ({ target }) => {
  if (!target.matches(".copy")) return;
  const snippet = target.previousElementSibling;
  if (!navigator.clipboard) return getSelection().selectAllChildren(snippet); // plain http has no clipboard
  await navigator.clipboard.writeText(snippet.textContent);
  target.textContent = "Copied";
});
