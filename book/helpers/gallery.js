// Samples enter the page only through textContent, so they stay text.
for (const root of document.querySelectorAll(".ldlm-gallery:not([data-ready])")) {
  root.dataset.ready = "";
  const { facets, rows, commands } = JSON.parse(root.querySelector("script").textContent);
  const [TEXT, PERPLEXITY, PAGE] = [facets.length, facets.length + 1, 25];
  const add = (parent, tag, properties) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));

  const form = add(root, "div", { className: "ldlm-controls" });
  const field = (title, tag, properties) =>
    add(add(form, "label", { textContent: title }), tag, { autocomplete: "off", ...properties });
  const menus = facets.map((title) => field(title, "select"));
  const search = field("Containing", "input", { type: "search" });
  const runs = menus[facets.indexOf("Run")];
  const command = add(root, "pre", { className: "ldlm-command" });
  const count = add(root, "p", { role: "status" });
  const list = add(root, "ul", { className: "ldlm-samples" });
  const more = add(root, "button", { textContent: "Show more" });
  let shown = PAGE;

  const passes = (row, except) =>
    menus.every((menu, i) => i === except || !menu.value || row[i] === menu.value);

  // A menu offers only what the other menus leave, so no choice leads to nothing.
  const fillMenus = () =>
    menus.forEach((menu, i) => {
      const chosen = menu.value;
      const values = [...new Set(rows.filter((row) => passes(row, i)).map((row) => row[i]))].sort();
      menu.replaceChildren(new Option("all", ""), ...values.map((v) => new Option(v, v)));
      menu.value = chosen;
    });

  const draw = () => {
    const word = search.value.toLowerCase();
    const found = rows.filter((row) => passes(row) && row[TEXT].toLowerCase().includes(word));
    count.textContent = `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} sentences`;
    command.hidden = !runs.value;
    command.textContent = runs.value && commands[runs.value];
    list.replaceChildren();
    for (const row of found.slice(0, shown)) {
      const item = add(list, "li");
      add(item, "span", { textContent: row[TEXT], dir: "auto" });
      const perplexity = row[PERPLEXITY] === null ? [] : [`perplexity ${row[PERPLEXITY]}`];
      const tags = row.slice(2, TEXT).filter((tag) => tag !== "(No label)");
      add(item, "small", { textContent: [...tags, ...perplexity].join(" · ") });
    }
    more.hidden = found.length <= shown;
  };

  const update = () => {
    shown = PAGE;
    fillMenus();
    draw();
  };
  // A table's link to a cell ends in #run=NAME.
  const follow = () => {
    const asked = new URLSearchParams(location.hash.slice(1)).get("run");
    if (asked === null) return;
    for (const control of [...menus, search]) control.value = "";
    fillMenus();
    runs.value = asked;
    update();
    root.scrollIntoView({ block: "start" });
  };

  form.addEventListener("input", update);
  more.addEventListener("click", () => {
    shown += PAGE;
    draw();
  });
  // After Back, a browser may put its own values into the menus, and tells no listener.
  addEventListener("pageshow", () => setTimeout(update));
  addEventListener("hashchange", follow);
  update();
  follow();
}
