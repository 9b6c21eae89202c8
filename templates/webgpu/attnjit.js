// Runs the shaders of `attnjit emit --target wgsl -o DIR` on a GPUDevice. It depends on nothing.
//
//   const plan = await Plan.load(device);
//   const workspace = device.createBuffer({ size: plan.workspaceBytes(tensors), usage: GPUBufferUsage.STORAGE });
//   plan.launch(tensors, { workspace });
//
// `tensors` maps names to `{ buffer, shape, strides, byteOffset }`. Strides count elements, and default to row-major.

const INT_MAX = 2 ** 31 - 1;
const ROW_ALIGNMENT = 16;
const WIDEST_ROW_BYTES = 4096;
const GREATEST_ALIGNMENT = 256; // That a device may ask of a binding's offset.

const OPERATIONS = {
  add: (x, y) => x + y,
  mul: (x, y) => x * y,
  div: (x, y) => (y === 0 ? 0 : Math.trunc(x / y)),
  less: (x, y) => Number(x < y),
  min: Math.min,
  max: Math.max,
};

/** The bytes of one element of a type that the launch description names. */
export function elementBytes(dtype) {
  return Number(/^(?:[iuf]|bf)(\d+)$/.exec(dtype)?.[1] ?? 8) / 8;
}

/** Turns a size such as `mul(batch, extent(q, 1))` into a function of a launch's tensors and symbols. */
function parseSize(text) {
  const tokens = text.match(/[^(),\s]+/g).reverse();
  const parse = () => {
    const token = tokens.pop();
    if (/^-?\d+$/.test(token)) return () => Number(token);
    if (token === "extent" || token === "stride") {
      const [name, axis] = [tokens.pop(), Number(tokens.pop())];
      return ({ views }) => views.get(name)[token === "extent" ? "shape" : "strides"][axis];
    }
    if (!Object.hasOwn(OPERATIONS, token)) return ({ symbols }) => symbols[token];
    const [x, y] = [parse(), parse()];
    return (launch) => OPERATIONS[token](x(launch), y(launch));
  };
  return parse();
}

/** Checks a tensor against its description, and adds what its shape shows to `symbols`. */
function makeView(name, tensor, { dtype, axes, aligned }, symbols) {
  if (!tensor) throw new Error(`the tensor '${name}' is missing`);
  const { buffer, shape, byteOffset = 0 } = tensor;
  if (tensor.dtype && tensor.dtype !== dtype) throw new Error(`the tensor '${name}' must be ${dtype}`);
  if (shape?.length !== axes.length || (tensor.strides ?? shape).length !== axes.length) {
    throw new Error(`the tensor '${name}' must have ${axes.length} axes`);
  }
  axes.forEach(({ extent, symbol, plus, divisor = 1, may_be_one: mayBeOne }, axis) => {
    if (!Number.isInteger(shape[axis]) || shape[axis] < (plus ?? 0)) {
      throw new Error(`axis ${axis} of the tensor '${name}' cannot be ${shape[axis]}`);
    }
    if (mayBeOne && shape[axis] === 1) return;
    if (symbol) symbols[symbol] ??= shape[axis] - plus;
    const wanted = symbol ? Math.floor(symbols[symbol] / divisor) + plus : (extent ?? shape[axis]);
    if (shape[axis] !== wanted) {
      throw new Error(`axis ${axis} of the tensor '${name}' must be ${wanted}, but is ${shape[axis]}`);
    }
  });

  const empty = shape.includes(0);
  const given = tensor.strides ?? shape.map((_, axis) => shape.slice(axis + 1).reduce(OPERATIONS.mul, 1));
  if (![byteOffset, ...given].every(Number.isSafeInteger)) {
    throw new Error(`the strides and byteOffset of the tensor '${name}' must be whole numbers`);
  }
  const strides = given.map((stride, axis) => (empty || shape[axis] === 1 ? 0 : stride));
  const bytes = elementBytes(dtype);
  if (byteOffset % bytes !== 0) throw new Error(`the tensor '${name}' is not aligned to its elements`);
  const starts = [byteOffset, ...strides.slice(0, -1).map((stride) => stride * bytes)];
  const contiguous = shape.at(-1) === 1 || strides.at(-1) === 1;
  if (aligned && !empty && (!contiguous || starts.some((start) => start % ROW_ALIGNMENT !== 0))) {
    throw new Error(`the tensor '${name}' must have contiguous rows aligned to ${ROW_ALIGNMENT} bytes`);
  }
  return { name, buffer, shape, strides, byteOffset, bytes, empty };
}

/** The part of its buffer that a view reaches, and the index there of its first element. */
function windowOf({ name, buffer, shape, strides, byteOffset, bytes }, limits) {
  if (!buffer) throw new Error(`'${name}' has no buffer`);
  if (!(buffer.usage & GPUBufferUsage.STORAGE)) throw new Error(`the buffer of '${name}' lacks the usage STORAGE`);
  if (buffer.mapState !== "unmapped") throw new Error(`the buffer of '${name}' is mapped`);
  let [begin, end] = [byteOffset, byteOffset + bytes];
  shape.forEach((extent, axis) => {
    const reach = (extent - 1) * strides[axis] * bytes;
    if (reach < 0) begin += reach;
    else end += reach;
  });
  end = Math.ceil(end / 4) * 4;
  if (begin < 0 || end > buffer.size) {
    throw new Error(`'${name}' reaches from byte ${begin} to byte ${end} of a buffer that has ${buffer.size}`);
  }
  const offset = begin - (begin % limits.minStorageBufferOffsetAlignment);
  const most = Math.min(limits.maxStorageBufferBindingSize, INT_MAX);
  if (end - offset > most) throw new Error(`'${name}' spans ${end - offset} bytes, but the device binds ${most}`);
  return { resource: { buffer, offset, size: end - offset }, origin: (byteOffset - offset) / bytes };
}

/** Of a step's written bindings. The device would refuse them too, but later, and with the caller's whole pass. */
function checkApart(written) {
  written.forEach(({ name, buffer, offset, size }, i) => {
    const overlaps = (other) => other.offset < offset + size && offset < other.offset + other.size;
    const other = written.slice(0, i).find((earlier) => earlier.buffer === buffer && overlaps(earlier));
    if (!other) return;
    throw new Error(
      `WebGPU does not let the bindings of '${other.name}' and '${name}' overlap; ` +
        `put them apart, each from a multiple of ${GREATEST_ALIGNMENT} bytes`,
    );
  });
}

function checkFill({ name, shape, strides, byteOffset, bytes }, offset, count) {
  const elementsFrom = (axis) => shape.slice(axis).reduce(OPERATIONS.mul, 1);
  if (byteOffset % 4 !== 0 || strides.some((stride, axis) => shape[axis] > 1 && stride !== elementsFrom(axis + 1))) {
    throw new Error(`the tensor '${name}' must be contiguous and aligned to 4 bytes, since the plan fills it`);
  }
  const room = elementsFrom(0) * bytes;
  if (offset < 0 || offset + count > room || (offset | count) % 4 !== 0) {
    throw new Error(`cannot fill ${count} bytes from byte ${offset} of '${name}', which has ${room}, in words`);
  }
}

async function compileStep(device, step, code, tensors) {
  if (code.startsWith("enable subgroups;") && !device.features.has("subgroups")) {
    throw new Error("these shaders need a device with the feature 'subgroups'");
  }
  const module = device.createShaderModule({ label: step.name, code });
  const error = (await module.getCompilationInfo()).messages.find(({ type }) => type === "error");
  if (error) throw new Error(`${step.name}.wgsl:${error.lineNum}: ${error.message}`);

  // An inferred layout would leave out the bindings that a shader never reads.
  const types = step.arguments
    .filter((argument) => "tensor" in argument || "scratch" in argument)
    .map((argument) => ("scratch" in argument || tensors[argument.tensor].output ? "storage" : "read-only-storage"));
  const layout = device.createBindGroupLayout({
    entries: ["uniform", ...types].map((type, binding) => ({
      binding,
      visibility: GPUShaderStage.COMPUTE,
      buffer: { type },
    })),
  });
  const pipeline = await device.createComputePipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module, entryPoint: step.name },
  });
  const words = step.arguments.map((argument) => ({ ...argument, size: argument.size && parseSize(argument.size) }));
  const [grid, rounds] = [step.grid, step.rounds ?? "1"].map(parseSize);
  return { pipeline, layout, types, words, grid, rounds, fill: step.fill };
}

/** Compiled shaders for one spec, set of types and head sizes. They take any batch and lengths. */
export class Plan {
  #device;
  #steps;
  #workspaceBytes;
  #zeros;
  #spare;

  /** Fetches and compiles what `emit` wrote to `folder`, a URL that ends in a slash. By default, this module's. */
  static async load(device, folder = new URL(".", import.meta.url)) {
    const read = async (name) => {
      const response = await fetch(`${folder}${name}`);
      if (!response.ok) throw new Error(`${response.url}: ${response.status} ${response.statusText}`);
      return response.text();
    };
    return Plan.create(device, JSON.parse(await read("launch.json")), (step) => read(`${step}.wgsl`));
  }

  /** For a bundler: `description` is launch.json, and `sourceOf(step)` gives the text of a shader, or a promise. */
  static async create(device, description, sourceOf) {
    const { version } = description;
    if (![1, 3, 4].includes(version)) throw new Error(`launch.json has version ${version}, but must have 1, 3 or 4`);
    const compile = async (step) => compileStep(device, step, await sourceOf(step.name), description.tensors);
    return new Plan(device, description, await Promise.all(description.steps.map(compile)));
  }

  constructor(device, description, steps) {
    this.description = description;
    this.#device = device;
    this.#steps = steps;
    this.#workspaceBytes = parseSize(description.workspace_bytes);
    const bindings = Math.max(...steps.map(({ types }) => types.length));
    this.#zeros = device.createBuffer({ size: WIDEST_ROW_BYTES, usage: GPUBufferUsage.STORAGE });
    this.#spare = device.createBuffer({ size: bindings * GREATEST_ALIGNMENT, usage: GPUBufferUsage.STORAGE });
  }

  /** The workspace that a launch needs. It reads shapes alone, and the size serves all smaller ones. */
  workspaceBytes(tensors) {
    return this.#workspaceBytes(this.#bind(tensors));
  }

  /** Records the steps in `pass`, a GPUComputePassEncoder, or without one submits them. Throws before either. */
  launch(tensors, { workspace, params = {}, pass } = {}) {
    const launch = this.#bind(tensors);
    const shape = [this.#workspaceBytes(launch)];
    launch.workspace = { name: "workspace", buffer: workspace, shape, strides: [1], byteOffset: 0, bytes: 1 };
    launch.params = params;
    this.#checkSharing(launch);
    for (const name of Object.keys(params)) {
      if (!Object.hasOwn(this.description.params, name)) throw new Error(`the spec has no param '${name}'`);
    }
    const dispatches = [];
    for (const step of this.#steps) {
      for (let round = 0; round < step.rounds(launch); round++) {
        launch.symbols.round = round;
        const grid = step.grid(launch);
        if (grid > 0) dispatches.push({ step, grid, group: this.#bindGroup(step, launch) });
      }
    }

    const encoder = pass ? undefined : this.#device.createCommandEncoder();
    const commands = pass ?? encoder.beginComputePass();
    for (const { step, grid, group } of dispatches) {
      const rows = Math.ceil(grid / this.#device.limits.maxComputeWorkgroupsPerDimension);
      commands.setPipeline(step.pipeline);
      commands.setBindGroup(0, group);
      commands.dispatchWorkgroups(Math.ceil(grid / rows), rows);
    }
    if (pass) return;
    commands.end();
    this.#device.queue.submit([encoder.finish()]);
  }

  #bind(tensors) {
    const described = this.description.tensors;
    for (const name of Object.keys(tensors)) {
      if (!Object.hasOwn(described, name)) throw new Error(`the shaders were made without a tensor '${name}'`);
    }
    const symbols = { least_span: 0, most_span: INT_MAX };
    const views = new Map();
    for (const name of Object.keys(described)) views.set(name, makeView(name, tensors[name], described[name], symbols));
    return { symbols, views };
  }

  #checkSharing({ views, workspace }) {
    const writes = ({ name }) => this.description.tensors[name].output;
    const written = [workspace, ...[...views.values()].filter(writes)].map(({ buffer }) => buffer);
    for (const view of views.values()) {
      if (view.buffer && !view.empty && !writes(view) && written.includes(view.buffer)) {
        throw new Error(`WebGPU does not let '${view.name}' share a buffer with an output or the workspace`);
      }
    }
  }

  #paramValue({ param, type }, given) {
    const fallback = this.description.params[param];
    if (!Object.hasOwn(given, param) && fallback === null) {
      throw new Error(`the param '${param}' has no default, and was not given`);
    }
    const value = Object.hasOwn(given, param) ? given[param] : Number(fallback.replace("inf", "Infinity"));
    if (typeof value !== "number") throw new Error(`the param '${param}' must be a number`);
    if (type === "int" && (value | 0) !== value) throw new Error(`the param '${param}' must be a 32-bit int`);
    return value;
  }

  // For a tensor with no elements. Nothing is written there, but what may be written must overlap no other binding.
  #standIn(index, writes) {
    const spare = { buffer: this.#spare, offset: index * GREATEST_ALIGNMENT, size: GREATEST_ALIGNMENT };
    return { resource: writes ? spare : { buffer: this.#zeros }, origin: 0 };
  }

  // Each launch has a uniform buffer of its own, since any number may wait in one pass.
  #bindGroup({ layout, types, words, fill }, launch) {
    const values = new DataView(new ArrayBuffer(Math.ceil(words.length / 4) * 16));
    const resources = [];
    const written = [];
    words.forEach((word, i) => {
      if ("param" in word) {
        values[word.type === "int" ? "setInt32" : "setFloat32"](4 * i, this.#paramValue(word, launch.params), true);
      } else if (word.size) {
        const size = word.size(launch);
        if ((size | 0) !== size) throw new Error(`a size of the launch is ${size}, but WGSL's ints have 32 bits`);
        values.setInt32(4 * i, size, true);
      } else {
        const view = "scratch" in word ? launch.workspace : launch.views.get(word.tensor);
        if (fill) checkFill(view, words[1].size(launch), words[2].size(launch));
        const writes = types[resources.length] === "storage";
        const { resource, origin } = view.empty
          ? this.#standIn(resources.length, writes)
          : windowOf(view, this.#device.limits);
        if (writes) written.push({ name: view.name, ...resource });
        resources.push(resource);
        values.setInt32(4 * i, fill ? origin * view.bytes : origin, true);
      }
    });
    checkApart(written);
    const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
    const buffer = this.#device.createBuffer({ size: values.byteLength, usage });
    this.#device.queue.writeBuffer(buffer, 0, values.buffer);
    const entries = [{ buffer }, ...resources].map((resource, binding) => ({ binding, resource }));
    return this.#device.createBindGroup({ layout, entries });
  }
}
