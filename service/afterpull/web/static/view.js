// What is being looked at. It lives in the address, so that a link or a reload shows the same.
const View = (() => {
  const { html } = Dom;
  const PAGE_ROWS = 25;
  const LONGEST_NAME = 128;

  const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const address = (view) => `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
  // A link that changes part of the view, and adds no entry to the browser's history.
  const link = (changes, ...content) =>
    html("a", { href: address({ ...current(), ...changes }), "data-in-place": "true" }, content);
  const search = (label) =>
    html("input", { id: "search", type: "search", placeholder: label, "aria-label": label, value: current().search });
  const sought = () => [...(current().search ?? "").trim()].slice(0, LONGEST_NAME).join("");
  const pageAsked = () => Math.max(Number.parseInt(current().page) || 1, 1);

  // In their order, except that the exact name is first, and then that name in another case.
  function matching(items) {
    const [exact, lower] = [sought(), sought().toLowerCase()];
    const mismatch = ({ name }) => (name !== exact) + (name.toLowerCase() !== lower);
    return items.filter(({ name }) => name.toLowerCase().includes(lower)).sort((a, b) => mismatch(a) - mismatch(b));
  }

  // The page that is asked for, and the links to the others. `found` may be just the first of `total` items.
  function paged(found, noun, total = found.length, reachable = total) {
    const pagesOf = (items) => Math.max(Math.ceil(items / PAGE_ROWS), 1);
    const page = Math.min(pageAsked(), pagesOf(found.length));
    const [first, shown] = [(page - 1) * PAGE_ROWS, found.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS)];
    const range = total
      ? `${Format.count(first + 1)} to ${Format.count(first + shown.length)} of ${Format.count(total)} ${noun}`
      : `No ${noun} match the search.`;
    const hasNext = page < pagesOf(reachable);
    const pager =
      (total > PAGE_ROWS || (!total && sought())) &&
      html(
        "nav",
        {},
        Dom.faint(range),
        page > 1 && link({ page: page - 1 }, "Previous"),
        hasNext && link({ page: page + 1 }, "Next"),
        !hasNext && total > reachable && Dom.faint("Search for the others, or download them all."),
      );
    return { shown, pager };
  }

  return { PAGE_ROWS, address, current, link, matching, pageAsked, paged, search, sought };
})();
