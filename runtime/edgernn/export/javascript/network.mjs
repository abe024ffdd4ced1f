// Load the WebAssembly module, and call its functions with checked tensors.

import { multiplyAll } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";

const PAGE_BYTES = 65536;
const STATUS_MESSAGES = {
  1: "the model does not take this number of timesteps",
  2: "the input overflows float32 once it is scaled, or changes the initial state in the middle of a stream",
  5: "the model's output is NaN or its state overflowed; check that the input is in the units of the training data",
};

// What `run` returns: a Float32Array, or an array of them for a model with several outputs.
export const unwrapOutputs = (outputs) => (outputs.length === 1 ? outputs[0].data : outputs.map(({ data }) => data));

export function checkFiniteOutput(values) {
  if (values.every(Number.isFinite)) return;
  throw new RangeError(
    "the network's output for this input is NaN or infinite; check whether every timestep is masked, or the values " +
      "are far outside the range of the training data",
  );
}

export async function readFile(name) {
  const url = new URL(name, import.meta.url);
  if (url.protocol === "file:") return (await import("node:fs/promises")).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${url}: ${response.status}`);
  return response.arrayBuffer();
}

export async function loadNetwork() {
  const { instance } = await WebAssembly.instantiate(await readFile(`${MODEL.name}.wasm`));
  if (instance.exports[`${MODEL.name}_self_test`]())
    throw new Error("the model's self-test did not give Keras's output");
  return new Network(instance.exports);
}

// The length that the dynamic inputs share, or the model's fixed length.
function getTimestepCount(inputs) {
  const counts = inputs.filter((_, index) => MODEL.inputs[index].isDynamic).map(({ shape }) => shape[0]);
  if (counts.some((count) => count !== counts[0])) {
    throw new RangeError(`the inputs have ${counts.join(" and ")} timesteps; give each the same number`);
  }
  return counts[0] ?? MODEL.fixedSteps;
}

function getOutputShape({ shape, steps }, timestepCount) {
  if (!steps) return shape;
  return [Math.floor(((steps.base === null ? 0 : timestepCount) + steps.offset) / steps.stride), ...shape];
}

class Network {
  #exports;

  constructor(exports) {
    this.#exports = exports;
  }

  // A whole sequence from zero state, to a tensor for each output.
  run(inputs) {
    return this.#callFunction(
      inputs.map(({ data }) => data),
      getTimestepCount(inputs),
      null,
    );
  }

  // The next timesteps of a stream. Returns the outputs and the new state, and does not modify `state`.
  advance(inputs, state) {
    const timestepCount = getTimestepCount(inputs);
    const nextState = state?.slice() ?? new Uint8Array(MODEL.stateBytes);
    if (timestepCount === 1) {
      const arrays = inputs.map(({ data }) => data);
      return { outputs: this.#callFunction(arrays, 1, nextState), state: nextState };
    }
    const outputs = MODEL.outputs.map((spec) => {
      const shape = getOutputShape(spec, timestepCount);
      return { shape, data: new Float32Array(multiplyAll(shape)) };
    });
    for (let timestep = 0; timestep < timestepCount; timestep++) {
      const arrays = inputs.map(({ data }, index) => {
        const size = data.length / timestepCount;
        return MODEL.inputs[index].isDynamic ? data.slice(timestep * size, (timestep + 1) * size) : data;
      });
      this.#callFunction(arrays, 1, nextState).forEach(({ data }, index) => {
        outputs[index].data.set(data, data.length < outputs[index].data.length ? timestep * data.length : 0);
      });
    }
    return { outputs, state: nextState };
  }

  // Each call lays out its own memory. A stream's state is copied in and out, so nothing is ever freed.
  #callFunction(arrays, timestepCount, state) {
    const { memory, __heap_base: heapBase } = this.#exports;
    let end = heapBase.value;
    const allocateBytes = (byteCount) => {
      const address = end;
      end += Math.ceil(byteCount / 16) * 16;
      return address;
    };
    const shapes = MODEL.outputs.map((spec) => getOutputShape(spec, timestepCount));
    const sizes = shapes.map(multiplyAll);
    const workspace = allocateBytes(state?.length ?? MODEL.scratchBytes + MODEL.scratchBytesPerStep * timestepCount);
    const addresses = arrays.map((array) => allocateBytes(4 * array.length));
    let outputAddress = allocateBytes(4 * sizes.reduce((a, b) => a + b));
    if (end > memory.buffer.byteLength) memory.grow(Math.ceil((end - memory.buffer.byteLength) / PAGE_BYTES));
    const { buffer } = memory;
    arrays.forEach((array, index) => {
      new (MODEL.inputs[index].isIds ? Int32Array : Float32Array)(buffer, addresses[index], array.length).set(array);
    });
    const stateMemory = state && new Uint8Array(buffer, workspace, state.length);
    stateMemory?.set(state);
    const status = state
      ? this.#exports[`${MODEL.name}_step`](workspace, ...addresses, outputAddress)
      : this.#exports[`${MODEL.name}_run`](...addresses, timestepCount, outputAddress, workspace);
    if (status) throw new RangeError(STATUS_MESSAGES[status] ?? `the model returned status ${status}`);
    state?.set(stateMemory);
    return shapes.map((shape, index) => {
      const data = new Float32Array(buffer, outputAddress, sizes[index]).slice();
      outputAddress += data.byteLength;
      return { shape, data };
    });
  }
}
