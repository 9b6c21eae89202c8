// One folder that serve.py wrote: its shaders, and its tensors on a device.

const TOLERANCE = 2.5e-3; // Of a row's relative Euclidean error, in f16.
const F16_ONE = 0x3c00;

export async function openDevice() {
  const adapter = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("this browser offers no WebGPU adapter");
  return adapter.requestDevice({ requiredFeatures: adapter.features.has("subgroups") ? ["subgroups"] : [] });
}

async function fetchSafetensors(url) {
  const file = await (await fetch(url)).arrayBuffer();
  const start = 8 + Number(new DataView(file).getBigUint64(0, true));
  const { __metadata__, ...header } = JSON.parse(new TextDecoder().decode(file.slice(8, start)));
  return Object.entries(header).map(([name, { dtype, shape, data_offsets: [begin, end] }]) => {
    return { name, dtype, shape, bytes: file.slice(start + begin, start + end) };
  });
}

function fromF16(bits) {
  const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
  const finite = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction === 0 ? Infinity : NaN);
}

function numbersOf(dtype, bytes) {
  return dtype === "F16" ? Float32Array.from(new Uint16Array(bytes), fromF16) : new Float32Array(bytes);
}

/** The largest error of a row, relative to the greater of its length and `least`. */
function worstError(actual, expected, width, least) {
  let worst = 0;
  for (let first = 0; first < expected.length; first += width) {
    const row = expected.slice(first, first + width);
    const error = Math.hypot(...row.map((value, d) => (value === actual[first + d] ? 0 : value - actual[first + d])));
    worst = Math.max(worst, error === 0 ? 0 : error / Math.max(Math.hypot(...row), least));
  }
  return worst;
}

export class Case {
  static async load(device, name) {
    const folder = new URL(`${encodeURIComponent(name)}/`, location.href);
    const { Plan } = await import(`${folder}attnjit.js`);
    const files = ["inputs", "expected"].map((file) => fetchSafetensors(`${folder}${file}.safetensors`));
    return new Case(device, await Plan.load(device), ...(await Promise.all(files)));
  }

  constructor(device, plan, inputs, expected) {
    Object.assign(this, { device, plan, inputs, expected, tensors: {} });
    for (const { name, shape, bytes } of inputs) this.tensors[name] = { buffer: this.upload(bytes), shape };
    for (const { name, shape, bytes } of expected) {
      this.tensors[name] = { buffer: this.upload(new Uint8Array(bytes.byteLength).fill(255).buffer), shape };
    }
    this.workspace = device.createBuffer({ size: plan.workspaceBytes(this.tensors), usage: GPUBufferUsage.STORAGE });
  }

  upload(bytes) {
    const [size, usage] = [Math.ceil(bytes.byteLength / 4) * 4, GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC];
    const buffer = this.device.createBuffer({ size, usage, mappedAtCreation: true });
    new Uint8Array(buffer.getMappedRange()).set(new Uint8Array(bytes));
    buffer.unmap();
    return buffer;
  }

  async download(name) {
    const { buffer } = this.tensors[name];
    const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
    const staging = this.device.createBuffer({ size: buffer.size, usage });
    const encoder = this.device.createCommandEncoder();
    encoder.copyBufferToBuffer(buffer, 0, staging, 0, buffer.size);
    this.device.queue.submit([encoder.finish()]);
    await staging.mapAsync(GPUMapMode.READ);
    const numbers = numbersOf(this.expected.find((output) => output.name === name).dtype, staging.getMappedRange());
    return numbers.slice();
  }

  launch(replaced = {}, options = {}) {
    this.plan.launch({ ...this.tensors, ...replaced }, { workspace: this.workspace, ...options });
  }

  /** Launches, and compares every output with the float64 reference. */
  async check(replaced = {}, options = {}) {
    this.launch(replaced, options);
    let error = 0;
    for (const { name, dtype, shape, bytes } of this.expected) {
      const [width, least] = name === "lse" ? [1, 1] : [shape.at(-1), 0];
      error = Math.max(error, worstError(await this.download(name), numbersOf(dtype, bytes), width, least));
    }
    return { error, passed: error <= TOLERANCE };
  }

  /** Milliseconds a launch, by the clock, over enough launches to hide the wait for the queue. */
  async time() {
    for (let launches = 1; ; launches *= 4) {
      const start = performance.now();
      const encoder = this.device.createCommandEncoder();
      const pass = encoder.beginComputePass();
      for (let i = 0; i < launches; i++) this.launch({}, { pass });
      pass.end();
      this.device.queue.submit([encoder.finish()]);
      await this.device.queue.onSubmittedWorkDone();
      const elapsed = performance.now() - start;
      if (elapsed > 100) return elapsed / launches;
    }
  }

  /**
   * The weights of head 0 when all products are zero, by query and key. They come from the shaders themselves: where
   * each key's value is 1 in an element of its own, the output is the weights.
   */
  async mask() {
    const [q, v] = ["q", "v"].map((name) => this.inputs.find((input) => input.name === name));
    if (!v) return undefined;
    const [queries, heads] = q.shape.slice(-3);
    const [valueHeads, width] = v.shape.slice(-2);
    const keys = v.bytes.byteLength / 2 / valueHeads / width;
    const zeros = { buffer: this.upload(new ArrayBuffer(q.bytes.byteLength)), shape: q.shape };
    const weights = new Float32Array(queries * keys);
    for (let first = 0; first < keys; first += width) {
      const count = Math.min(width, keys - first);
      const values = new Uint16Array(keys * valueHeads * width);
      for (let d = 0; d < count; d++) values[(first + d) * valueHeads * width + d] = F16_ONE;
      this.launch({ q: zeros, v: { buffer: this.upload(values.buffer), shape: v.shape } });
      const out = await this.download("out");
      for (let i = 0; i < queries; i++) {
        weights.set(out.subarray(i * heads * width, i * heads * width + count), i * keys + first);
      }
    }
    return { queries, keys, weights };
  }
}
