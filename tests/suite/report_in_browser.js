// Uses the report of a two-layer BERT as a reader would. It is the body of a function; see report.rs.

const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const click = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true }));
const place = () => one("#scene").getBoundingClientRect();
const expect = (holds, what) => {
  if (!holds) throw `failed: ${what}`;
};

const hidden = folded.filter((shape) => shape.kind === "kernel");
expect(all("#scene > .kernel").length + hidden.length === plan.kernels.length, "each kernel is drawn or folded");
const shares = all("#list .detail b").map((share) => parseFloat(share.textContent));
expect(shares[0] > shares.at(-1) && shares.every((share, at) => !at || share <= shares[at - 1]), "kernels are ranked");
for (const kernel of all("#scene > .kernel")) {
  click(kernel);
  expect(one("#panel h2").textContent === kernel.querySelector("title").textContent, "a click selects");
  for (const part of ["Time", "Strategy", "Tiling", "Unified Buffer", "Pipes", "Bytes saved", "Tensors", "Source"]) {
    expect(one(`[data-part="${part}"]`), `the panel has ${part}`);
  }
  expect(one('[data-part="Pipes"] .track i') && one("pre .keyword"), "a timeline and highlighted source");
}
for (const edge of all(".edge")) {
  click(edge);
  expect(one('[data-part="Why it is not fused"] .faint').textContent, "each edge says why");
}

const repeated = all("#list button").find((button) => button.textContent.includes("×"));
const titles = [0, 1].map(() => (click(repeated), one("#panel h2").textContent));
expect(titles[0] !== titles[1], "a repeated kernel's entry steps through its launches");

one("#search").value = "SOFTMAX";
one("#search").dispatchEvent(new Event("input"));
expect(one("#list button") && one(".dimmed"), "search lists matches and dims the rest");
one("#search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
const [found, area] = [one("#scene .selected").getBoundingClientRect(), one("#graph").getBoundingClientRect()];
expect(/softmax/i.test(one("#panel").textContent) && found.bottom > area.top && found.top < area.bottom, "Enter goes to a match");

const before = place();
one("#graph").dispatchEvent(new PointerEvent("pointermove", { buttons: 1, movementX: 30, movementY: 0 }));
expect(Math.round(place().left - before.left) === 30, "dragging pans");
one("#graph").dispatchEvent(new WheelEvent("wheel", { deltaY: -200, cancelable: true }));
expect(place().height > before.height * 1.5, "the wheel zooms");
click(one("#fit"));
expect(place().height <= area.height, "Fit shows the whole graph");
return "every step works";
