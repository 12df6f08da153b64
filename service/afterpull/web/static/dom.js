// Building elements. Users' names only ever enter the page as text nodes.
const Dom = (() => {
  function fill(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) if (value || value === 0) node.setAttribute(name, value);
    node.append(...children.flat(Infinity).filter((child) => child || child === 0));
    return node;
  }
  const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
  const svg = (tag, attributes = {}, ...children) =>
    fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

  const card = (title, ...content) => html("section", { class: "card" }, html("h2", {}, title), content);
  const faint = (...text) => html("span", { class: "faint" }, text);
  const caption = (...text) => html("p", { class: "faint" }, text);
  const note = (tone, title, text, id) =>
    html("p", { id, class: `note ${tone}` }, html("strong", {}, title), " ", text);
  const badge = (text, tone = "") => html("span", { class: `badge ${tone}` }, text);

  // A head is its text, or {text, content, sort}. On a phone each row becomes a block, with a label on each cell.
  function table(heads, rows) {
    const head = (it) => html("th", { "aria-sort": it.sort }, it.content ?? it);
    const row = (cells) =>
      html(
        "tr",
        {},
        cells.map((cell, at) => html("td", { "data-label": heads[at].text ?? heads[at] }, cell)),
      );
    return html("table", { class: "stacks" }, html("tr", {}, heads.map(head)), rows.map(row));
  }

  // Changes only what differs, so that scroll positions, the focus and what is being typed all stay.
  function update(parent, children) {
    children.forEach((next, at) => {
      const old = parent.childNodes[at];
      if (!old) parent.append(next);
      else if (old.nodeName !== next.nodeName || old.id !== next.id) old.replaceWith(next);
      else if (old instanceof Element) updateElement(old, next);
      else if (old.data !== next.data) old.data = next.data;
    });
    while (parent.childNodes.length > children.length) parent.lastChild.remove();
  }

  function updateElement(old, next) {
    for (const { name } of [...old.attributes]) if (!next.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    if (old instanceof HTMLInputElement && old !== document.activeElement) old.value = next.value;
    update(old, [...next.childNodes]);
  }

  return { badge, caption, card, faint, html, note, svg, table, update };
})();
