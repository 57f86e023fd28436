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
  const [runs, writers] = ["Run", "Written by"].map((title) => menus[facets.indexOf(title)]);
  const command = add(root, "pre", { className: "ldlm-command" });
  const count = add(root, "p", { role: "status" });
  const list = add(root, "ul", { className: "ldlm-samples" });
  const more = add(root, "button", { textContent: "Show more" });
  let [shown, unknownRun] = [PAGE, null];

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
    const matches = (row) => passes(row) && row[TEXT].toLowerCase().includes(word);
    const found = unknownRun ? [] : rows.filter(matches);
    count.textContent = `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")} sentences`;
    if (unknownRun) count.textContent = `There is no run called ${unknownRun}. Choose one above.`;
    command.hidden = !runs.value;
    command.textContent = runs.value && `# In any folder, once the package is installed:\n${commands[runs.value]}`;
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
  // An address holds every filter, such as #run=NAME&by=VARIANT, so that a link can be shared.
  const KEYS = ["corpus", "encoder", "run", "by", "label", "containing"];
  const controls = [...menus, search];
  const follow = () => {
    const asked = new URLSearchParams(location.hash.slice(1));
    if (!KEYS.some((key) => asked.has(key))) return;
    for (const control of controls) control.value = "";
    unknownRun = asked.has("run") && !Object.hasOwn(commands, asked.get("run")) ? asked.get("run") : null;
    controls.forEach((control, i) => {
      fillMenus();
      control.value = asked.get(KEYS[i]) ?? "";
    });
    // A run whose decoder was never tuned has no separate frozen one.
    if (asked.has("by") && !writers.value) writers.value = "model";
    update();
    root.scrollIntoView({ block: "start" });
  };

  form.addEventListener("input", () => {
    unknownRun = null;
    update();
    const chosen = new URLSearchParams(controls.map((own, i) => [KEYS[i], own.value]).filter(([, value]) => value));
    history.replaceState(null, "", chosen.size ? `#${chosen}` : location.pathname);
  });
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
