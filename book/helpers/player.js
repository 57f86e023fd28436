// Samples enter the page only through textContent, so they stay text.
for (const root of document.querySelectorAll(".ldlm-player:not([data-ready])")) {
  root.dataset.ready = "";
  const traces = JSON.parse(root.querySelector("script").textContent);
  const SECONDS = 10; // for a whole trajectory, however many steps it has
  const add = (parent, tag, properties) =>
    parent.appendChild(Object.assign(document.createElement(tag), properties));

  const form = add(root, "div", { className: "ldlm-controls" });
  // Without autocomplete, or after Back the menu would name another sentence than is shown.
  const field = (title, tag, properties) =>
    add(add(form, "label", { textContent: title }), tag, { autocomplete: "off", ...properties });
  const menu = field("Sentence", "select");
  traces.forEach(({ run, seed, label }, i) =>
    menu.add(new Option(`${run}, seed ${seed}${label === null ? "" : `, ${label}`}`, i)),
  );
  const slider = field("Step", "input", { type: "range" });
  const button = add(form, "button", { textContent: "Play" });
  const status = add(root, "small");
  const frame = add(root, "p", { className: "ldlm-frame", dir: "auto" });
  let timer = null;

  const draw = () => {
    const { times, texts } = traces[menu.value];
    const step = slider.valueAsNumber;
    const before = new Set((texts[step - 1] ?? texts[step]).split(/\s+/));
    status.textContent = `Step ${step + 1} of ${texts.length}, t = ${times[step]}`;
    frame.replaceChildren();
    for (const part of texts[step].split(/(\s+)/)) {
      add(frame, part.trim() && !before.has(part) ? "mark" : "span", { textContent: part });
    }
  };
  const stop = () => {
    clearInterval(timer);
    timer = null;
    button.textContent = "Play";
  };
  const atEnd = () => slider.value === slider.max;
  const play = () => {
    if (atEnd()) slider.value = 0;
    button.textContent = "Pause";
    draw();
    timer = setInterval(() => {
      slider.stepUp();
      draw();
      if (atEnd()) stop();
    }, (1000 * SECONDS) / traces[menu.value].texts.length);
  };
  const choose = () => {
    stop();
    Object.assign(slider, { max: traces[menu.value].texts.length - 1, value: 0 });
    draw();
  };

  menu.addEventListener("input", choose);
  slider.addEventListener("input", () => {
    stop();
    draw();
  });
  button.addEventListener("click", () => (timer ? stop() : play()));
  choose();
}
