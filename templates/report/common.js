// What both halves of the page use. Names come from the user's model, so they are only ever set as text.

const data = JSON.parse(document.getElementById("data").textContent);
const { plan, picture } = data;
const tensors = new Map([...plan.constants, ...plan.tensors].map((tensor) => [tensor.name, tensor]));
const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);

// The golden angle keeps neighbouring numbers far apart in hue.
const tint = (number) => `--hue: ${(215 + number * 137.5) % 360};`;
const GREY = "--hue: 0; --vivid: 0%;";

function bytes(count) {
  const unit = Math.min(4, Math.floor(Math.log2(Math.max(1, count)) / 10));
  return `${+(count / 1024 ** unit).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

// The shapes of each kernel source, and of each library operator.
const repeats = new Map();
function repeatKey(shape) {
  if (shape.kind === "kernel") return `kernel ${shape.code}`;
  return shape.kind === "library_call" ? `call ${plan.library_calls[shape.index].op}` : null;
}
for (const shape of picture.shapes.filter(repeatKey)) {
  if (!repeats.has(repeatKey(shape))) repeats.set(repeatKey(shape), []);
  repeats.get(repeatKey(shape)).push(shape);
}

const sizes = Object.entries(data.dims).map(([name, size]) => `${name}=${size}`).join(", ");
const atSizes = sizes && ` at ${sizes}`;
