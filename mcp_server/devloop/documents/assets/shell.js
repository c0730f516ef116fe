// Builds the three-level menu, the search and the previous/next links from the search index.
(() => {
  // The console names its frame for the theme that the person chose.
  if (["light", "dark"].includes(window.name)) document.documentElement.style.colorScheme = window.name;
  const { rev, pages } = window.SEARCH_INDEX;
  const here = document.body.dataset.page;
  const up = "../".repeat(here.split("/").length - 1);
  const side = document.querySelector(".shell-side");

  const make = (tag, properties, ...children) => {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  };
  const link = (page, section, ...children) =>
    make("a", { href: up + page.path + (section ? "#" + encodeURIComponent(section.id) : "") }, ...children);

  const menu = make("div", { className: "shell-menu" });
  const groups = new Map();
  for (const page of pages) {
    const folder = page.path.includes("/") ? page.path.split("/")[0] : "start";
    if (!groups.has(folder)) {
      groups.set(folder, make("ul", {}));
      menu.append(make("details", { open: true }, make("summary", {}, folder), groups.get(folder)));
    }
    const item = make("li", {}, link(page, null, page.title));
    if (page.path === here) {
      item.firstChild.setAttribute("aria-current", "page");
      item.append(make("ul", {}, ...page.sections.map((each) => make("li", {}, link(page, each, each.title)))));
    }
    groups.get(folder).append(item);
  }

  const snippet = (text, term) => {
    const at = Math.max(text.toLowerCase().indexOf(term), 0);
    const end = at + term.length;
    const before = (at > 40 ? "…" : "") + text.slice(Math.max(at - 40, 0), at);
    return make("span", {}, before, make("mark", {}, text.slice(at, end)), text.slice(end, end + 70));
  };
  const results = make("div", { className: "shell-results", hidden: true, ariaLive: "polite" });
  const box = make("input", { type: "search", placeholder: "Search  ( / )", ariaLabel: "Search" });
  box.addEventListener("input", () => {
    const terms = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    menu.hidden = terms.length > 0;
    results.hidden = !menu.hidden;
    const found = [];
    for (const page of terms.length ? pages : []) {
      for (const section of page.sections) {
        const text = `${section.text} · ${page.title}`;
        if (found.length < 30 && terms.every((term) => text.toLowerCase().includes(term))) {
          found.push(link(page, section, make("b", {}, `${page.title} › ${section.title}`), snippet(text, terms[0])));
        }
      }
    }
    results.replaceChildren(...(found.length ? found : [make("p", {}, "Nothing matches.")]));
  });
  box.addEventListener("keydown", (event) => event.key === "Enter" && results.querySelector("a")?.click());
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, textarea, select")) {
      event.preventDefault();
      box.focus();
    }
  });
  side.querySelector("small").append(` · revision ${rev}`);
  side.append(box, results, menu);

  const position = pages.findIndex((page) => page.path === here);
  const neighbour = (page, label) =>
    page ? link(page, null, make("small", {}, label), page.title) : make("span", {});
  document.querySelector(".shell-page").append(
    make("nav", { className: "shell-turn" }, neighbour(pages[position - 1], "Previous"), neighbour(pages[position + 1], "Next")),
  );
})();
