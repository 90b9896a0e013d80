// Builds elements. A string always becomes a text node.

/**
 * @template {Element} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
export function find(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return element;
}

/** @param {string} id */
export function part(id) {
  return find(id, HTMLElement);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {(Node | string)[]} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/**
 * Replaces the children. The keyboard's focus moves to the new element with the same `data-key`.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function refill(parent, children) {
  const focused = parent.querySelector(":focus")?.getAttribute("data-key");
  parent.replaceChildren(...children);
  for (const element of parent.querySelectorAll("[data-key]")) {
    if (element instanceof HTMLElement && element.dataset.key === focused) {
      element.focus({ preventScroll: true });
    }
  }
}

/**
 * Leaves the same text alone, since a screen reader would say it again.
 * @param {string} id
 * @param {string} text
 */
export function say(id, text) {
  if (part(id).textContent !== text) part(id).textContent = text;
}

/**
 * @param {number} part
 * @param {number} whole
 */
export function bar(part, whole) {
  const filled = make("span");
  filled.style.width = `${whole > 0 ? (100 * part) / whole : 0}%`;
  return make("span", { class: "bar" }, filled);
}
