import { Case, openDevice } from "./case.js";

const element = (id) => document.getElementById(id);

function draw(mask) {
  const canvas = element("mask");
  canvas.parentElement.hidden = !mask;
  if (!mask) return;
  [canvas.width, canvas.height] = [mask.keys, mask.queries];
  const image = new ImageData(mask.keys, mask.queries);
  for (let first = 0; first < mask.weights.length; first += mask.keys) {
    const row = mask.weights.subarray(first, first + mask.keys);
    const greatest = row.reduce((x, y) => Math.max(x, y));
    row.forEach((weight, key) => {
      if (weight > 0) image.data.set([40, 110, 220, 64 + (191 * weight) / greatest], 4 * (first + key));
    });
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
}

async function show(device, name) {
  element("result").textContent = element("time").textContent = "…";
  const example = await Case.load(device, name);
  element("steps").textContent = example.plan.description.steps.map((step) => step.name).join(", ");
  element("shape").textContent = example.tensors.q.shape.join(" × ");
  const { error, passed } = await example.check();
  const verdict = passed ? "right" : "WRONG";
  element("result").textContent = `${verdict}: the largest error of a row is ${error.toExponential(1)}`;
  element("time").textContent = `${(await example.time()).toPrecision(3)} ms`;
  draw(await example.mask());
}

async function reporting(work) {
  element("spec").disabled = true;
  await work().catch((error) => (element("result").textContent = error.message));
  element("spec").disabled = false;
}

export const ready = reporting(async () => {
  const device = await openDevice();
  device.onuncapturederror = ({ error }) => (element("result").textContent = error.message);
  element("adapter").textContent = `${device.adapterInfo.vendor} ${device.adapterInfo.architecture}`;
  const choice = element("spec");
  for (const name of await (await fetch("cases.json")).json()) choice.add(new Option(name));
  choice.onchange = () => reporting(() => show(device, choice.value));
  await show(device, choice.value);
});
