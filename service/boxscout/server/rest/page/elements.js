// DOM helpers. String children become text nodes.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}
