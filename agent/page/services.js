// The list of services, the heaviest first.

/** @import {View} from "./api.js" */
import { bar, find, make, part, refill, say } from "./dom.js";
import { counted, growth, rate, scaledBaseline } from "./format.js";
import { flaws } from "./quality.js";
import * as state from "./state.js";

/** A shorter list needs no filter. */
const LONG = 12;

const filter = find("service-filter", HTMLInputElement);

/** @param {View} view */
export function draw(view) {
  filter.oninput = () => draw(view);
  filter.hidden = view.services.length < LONG && !filter.value;
  const whole = view.services.reduce((sum, service) => sum + service.weight, 0);
  const listed = view.services.filter(({ name, processes }) => {
    return [name, ...processes].some((text) => text.toLowerCase().includes(filter.value.trim().toLowerCase()));
  });

  /** @type {(service: string, weight: number, ...rest: Node[]) => Node} */
  const item = (service, weight, ...rest) => {
    const changes = { service, zoom: "" };
    const isChosen = service === state.get("service");
    const link = make(
      "a",
      { href: state.address(changes), title: service, "data-key": service, "aria-current": `${isChosen}` },
      make("span", { class: "clip" }, service || "All services"),
      make("span", { class: "quiet" }, rate(weight, view.range.seconds, view.event)),
      ...rest,
    );
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      state.go(changes);
    });
    return make("li", {}, link);
  };
  const items = listed.map((service) => {
    const processes = make("span", { class: "note clip processes" }, service.processes.join(", "));
    const before = scaledBaseline({ range: 0, baseline: service.baseline }, view);
    const change = make("span", { class: "note change" }, view.baseline ? growth(before, service.weight) : "");
    const warning = make("span", { class: "note warning" }, flaws(service));
    return item(service.name, service.weight, processes, change, bar(service.weight, whole), warning);
  });
  refill(part("services"), [item("", whole), ...items]);
  say("services-unit", view.event.title);
  const omitted = view.omitted_services ? `${counted(view.omitted_services, "lighter service")} left out.` : "";
  say("services-note", filter.value && listed.length === 0 ? "No service matches." : omitted);
}

part("services").addEventListener("keydown", (event) => {
  const links = Array.from(part("services").querySelectorAll("a"));
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  links[links.findIndex((link) => link === event.target) + step]?.focus();
});
