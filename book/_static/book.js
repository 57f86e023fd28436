// On a narrow screen: say where a table or diagram scrolls, and close the drawer that was used.
addEventListener("load", () => {
  const watcher = new ResizeObserver((changes) => {
    for (const { target } of changes) {
      target.previousElementSibling.hidden = target.scrollWidth <= target.clientWidth + 1;
    }
  });
  for (const box of document.querySelectorAll(".ldlm-scroll, .pst-scrollable-table-container, figure.ldlm-diagram")) {
    const hint = { className: "ldlm-scroll-hint", textContent: "Scroll sideways for the rest →" };
    box.before(Object.assign(document.createElement("div"), hint));
    watcher.observe(box);
  }
  for (const link of document.querySelectorAll(".bd-sidebar-secondary a")) {
    link.addEventListener("click", () => {
      for (const toggle of document.querySelectorAll("input.sidebar-toggle")) toggle.checked = false;
    });
  }
});
