// Zooms and searches the flame graph that svg.rs draws. Each frame is an inner <svg>.
{
  /** @param {string} id */
  const part = (id) => /** @type {Element} */ (document.getElementById(id));
  const frames = [...part("frames").children].map((element) => {
    /** @param {string} name */
    const number = (name) => parseFloat(element.getAttribute(name) ?? "0");
    const [tooltip, , label] = element.children;
    const title = tooltip?.textContent ?? "";
    const name = title.slice(0, title.lastIndexOf(" ("));
    return { element, label, title, name, x: number("x"), y: number("y"), width: number("width") };
  });
  /** Positions are rounded, so neighbours may seem to overlap by this much. */
  const SLACK = 1e-5;
  const CHARACTER_PIXELS = 7.3;
  const all = /** @type {(typeof frames)[number]} */ (frames[0]);
  let zoomed = all;

  /** @param {(typeof frames)[number]} chosen */
  const zoom = (chosen) => {
    zoomed = chosen;
    const characters = (0.98 * window.innerWidth) / CHARACTER_PIXELS;
    part("reset").classList.toggle("hidden", chosen === all);
    for (const { element, label, name, x, y, width } of frames) {
      const overlaps = x < chosen.x + chosen.width - SLACK && x + width > chosen.x + SLACK;
      const isCaller = y < chosen.y;
      const shown = isCaller ? 100 : (100 * width) / chosen.width;
      element.classList.toggle("hidden", !overlaps);
      element.classList.toggle("caller", isCaller);
      element.setAttribute("x", `${isCaller ? 0 : (100 * (x - chosen.x)) / chosen.width}%`);
      element.setAttribute("width", `${shown}%`);
      const room = overlaps ? Math.floor((shown * characters) / 100 - 0.5) : 0;
      const fitted = name.length <= room ? name : `${name.slice(0, room - 2)}..`;
      if (label) label.textContent = room < 3 ? "" : fitted;
    }
  };

  const search = () => {
    const text = prompt("Search for a regular expression") ?? "";
    /** @type {(name: string) => boolean} */
    let matches = (name) => text !== "" && name.includes(text);
    try {
      const pattern = new RegExp(text);
      matches = (name) => text !== "" && pattern.test(name);
    } catch {
      // Text such as `operator(` is searched for as it stands.
    }
    // Callers come first, so a match within a match is not counted twice.
    let [share, end] = [0, 0];
    for (const { element, name, x, width } of frames) {
      if (element.classList.toggle("found", matches(name)) && x >= end - SLACK) {
        [share, end] = [share + width, x + width];
      }
    }
    part("search").textContent = text ? `Matched: ${share.toFixed(1)}%` : "Search";
  };

  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseover", () => (part("details").textContent = frame.title));
  }
  part("reset").addEventListener("click", () => zoom(all));
  part("search").addEventListener("click", search);
  window.addEventListener("resize", () => zoom(zoomed));
  zoom(zoomed);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") zoom(all);
    if (event.key === "F3" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      search();
    }
  });
}
