// What is being looked at. It lives in the address, so that a link or a reload shows the same.
const View = (() => {
  const { html } = Dom;
  const PAGE_ROWS = 25;

  const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const address = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
  // A link that changes part of the view, and adds no entry to the browser's history.
  const link = (changes, ...content) =>
    html("a", { href: address({ ...current(), ...changes }), "data-in-place": "true" }, content);
  const search = (label) =>
    html("input", { id: "search", type: "search", placeholder: label, "aria-label": label, value: current().search });

  // The page of `items` that the search and the page number ask for, and the links to the other pages.
  function paged(items, noun) {
    const { search: typed = "", page: asked } = current();
    const found = items.filter((item) => item.name.toLowerCase().includes(typed.trim().toLowerCase()));
    const last = Math.max(Math.ceil(found.length / PAGE_ROWS), 1);
    const page = Math.min(Math.max(Number.parseInt(asked) || 1, 1), last);
    const [first, shown] = [(page - 1) * PAGE_ROWS, found.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS)];
    const range = found.length
      ? `${first + 1} to ${first + shown.length} of ${Format.count(found.length)} ${noun}`
      : `No ${noun} match the search.`;
    const pager =
      (last > 1 || !found.length) &&
      html(
        "nav",
        {},
        Dom.faint(range),
        page > 1 && link({ page: page - 1 }, "Previous"),
        page < last && link({ page: page + 1 }, "Next"),
      );
    return { shown, pager };
  }

  return { PAGE_ROWS, address, current, link, paged, search };
})();
