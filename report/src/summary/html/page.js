"use strict";
// Filtering, keys and copying. The page can be read without this script.
{
  const bugs = /** @type {HTMLDetailsElement[]} */ ([...document.querySelectorAll(".bug")]);
  const control = (/** @type {string} */ id) => /** @type {HTMLInputElement | null} */ (document.getElementById(id));
  const [search, category, own, count] = ["search", "category", "own", "count"].map(control);
  /** @type {string[] | undefined} */
  let texts;

  // Source excerpts are left out, since a word on a nearby line says nothing about the bug.
  const searchable = (/** @type {Element} */ bug) =>
    [...bug.querySelectorAll("summary > span, .stack li > :not(pre), ul li, div > h2, div > p")]
      .map((part) => part.textContent).join("\n").toLowerCase();

  const filter = () => {
    const words = (search?.value ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    if (words.length > 0) texts ??= bugs.map(searchable);
    bugs.forEach((bug, index) => {
      bug.hidden = Boolean(category?.value && category.value !== bug.dataset.category)
        || Boolean(own?.checked && bug.classList.contains("system"))
        || !words.every((word) => texts?.[index].includes(word));
    });
    if (count) count.textContent = `${bugs.filter((bug) => !bug.hidden).length} of ${bugs.length} shown`;
  };

  // `#bug-FINGERPRINT` opens one bug, and `#filter=WORDS` fills in the filter.
  const followLink = () => {
    const words = new URLSearchParams(location.hash.slice(1)).get("filter");
    if (search && words !== null) search.value = words;
    filter();
    const linked = bugs.find((bug) => `#${bug.id}` === location.hash);
    if (linked) {
      linked.hidden = false;
      linked.open = true;
      linked.querySelector("summary")?.focus();
      linked.scrollIntoView();
    }
  };

  const move = (/** @type {number} */ by) => {
    const shown = bugs.filter((bug) => !bug.hidden);
    const current = shown.findIndex((bug) => bug.contains(document.activeElement));
    shown[current < 0 ? 0 : current + by]?.querySelector("summary")?.focus();
  };

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target === category) return;
    if (event.target === search) {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      move(1);
    } else if (event.key === "/") search?.focus();
    else if (event.key === "j") move(1);
    else if (event.key === "k") move(-1);
    else return;
    event.preventDefault();
  });

  document.addEventListener("click", async ({ target }) => {
    const command = target instanceof HTMLButtonElement && target.previousElementSibling;
    if (!command) return;
    try {
      await navigator.clipboard.writeText(command.textContent ?? "");
      target.textContent = "Copied";
    } catch {
      // A page that came over plain HTTP has no clipboard.
      getSelection()?.selectAllChildren(command);
      target.textContent = "Press Ctrl+C";
    }
    setTimeout(() => (target.textContent = "Copy"), 2000);
  });

  document.querySelector("nav")?.addEventListener("input", filter);
  addEventListener("hashchange", followLink);
  followLink();
}
