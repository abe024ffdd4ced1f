// Run a model on a sequence as it arrives, by carrying its state or by sliding a window, as in stream.py.

import { allowAnyLength, checkInputs, concatenateTimesteps, isRecord, sliceTimesteps } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { unwrapOutputs } from "./network.mjs";

const MIXED_CALLS =
  "this model has a fixed sequence length, so stream.predict slides a window while stream.run carries a state; " +
  "use one of them between calls of reset(), or open model.stream({ stateful: true })";

export function openStream(network, task, options) {
  if (!isRecord(options) || Object.keys(options).some((key) => !["window", "hop", "stateful"].includes(key))) {
    throw new TypeError("the options of stream must be an object with the keys window, hop or stateful");
  }
  const { window = null, hop = null, stateful = null } = options;
  if (window !== null) {
    if (stateful) throw new RangeError(`window: ${window} starts each window from zero state; omit it or stateful`);
    return new WindowStream(network, task, window, hop ?? 1);
  }
  const length = (stateful ?? MODEL.isStateful) ? null : MODEL.windowLength;
  if (length && MODEL.series.window) return new WindowStream(network, task, length, hop ?? MODEL.series.hop);
  if ((hop ?? 1) !== 1) throw new RangeError("hop needs a window; pass model.stream({ window, hop })");
  if (length && task) return new FixedLengthStream(network, task, MODEL.sequence?.rawWindowLength ?? length);
  checkCanCarryState();
  return new Stream(network, task);
}

function checkCanCarryState() {
  if (MODEL.stateBytes) return;
  throw new TypeError("this model cannot carry its state; pass it whole sequences, or use model.stream({ window })");
}

// Invalid input leaves a stream as it was. A window advances even if its result is not finite, so that it moves past
// the cause. The members with an underscore are for the subclasses.
class Stream {
  constructor(network, task) {
    [this._network, this._task] = [network, task];
    this.reset();
  }

  reset() {
    [this._state, this._memory, this._textEnd] = [null, null, ""];
  }

  run(chunk) {
    const specs = MODEL.inputs.map((spec) => (spec.isDynamic ? allowAnyLength(spec) : spec));
    const { outputs, state } = this._network.advance(checkInputs(chunk, specs), this._state);
    this._state = state;
    return unwrapOutputs(outputs);
  }

  predict(sample) {
    if (!this._task) throw new TypeError("this model has no predict; call run");
    const result = this._predictTimesteps(
      this._keepsRows ? this._task.readRows(sample) : this._task.readTimesteps(sample, this._textEnd),
    );
    if (typeof sample === "string") this._textEnd = this._task.getTextEnd(this._textEnd + sample);
    return result;
  }

  // Whether the window holds rows for `task.predictRows`, as the model does not read one row in each timestep.
  get _keepsRows() {
    return Boolean(this.window) && this.window === MODEL.sequence?.rawWindowLength;
  }

  _predictTimesteps(timesteps) {
    let nextState = this._state;
    const computeOutput = (input) => {
      const { outputs, state } = this._network.advance([input], this._state);
      nextState = state;
      return outputs[0];
    };
    const { result, memory } = this._task.advance(timesteps, computeOutput, this._memory);
    [this._state, this._memory] = [nextState, memory];
    return result;
  }
}

// For a model that was trained on sequences of one length, each from zero state. `predict` answers for the last
// `window` timesteps, and `run` is the bare network, which carries its state.
class FixedLengthStream extends Stream {
  constructor(network, task, window) {
    super(network, task);
    this.window = window;
  }

  run(chunk) {
    checkCanCarryState();
    if (this._memory) throw new TypeError(MIXED_CALLS);
    return super.run(chunk);
  }

  _predictTimesteps(timesteps) {
    if (this._state) throw new TypeError(MIXED_CALLS);
    if (MODEL.text) {
      const { result, memory } = this._task.advanceWindow(timesteps, this._memory);
      this._memory = memory;
      return result;
    }
    const joined = concatenateTimesteps(this._memory, timesteps);
    const start = joined.shape[0] - this.window;
    this._memory = sliceTimesteps(joined, Math.max(0, start + 1));
    if (!this._keepsRows) return this._task.predictNewest(joined, timesteps.shape[0], this.window);
    return start < 0 ? null : this._task.predictRows(sliceTimesteps(joined, start));
  }
}

// Answers for the last `window` timesteps once there are so many, and then after every `hop`. Otherwise it gives null.
class WindowStream extends Stream {
  constructor(network, task, window, hop) {
    super(network, task);
    for (const [name, value, max] of [
      ["window", window, MODEL.maxChunkSteps],
      ["hop", hop, Infinity],
    ]) {
      if (!Number.isInteger(value) || value < 1 || value > max) {
        throw new RangeError(`${name} is ${value}; pass an integer from 1 to ${max}`);
      }
    }
    const sequences = MODEL.inputs.filter((spec) => spec.isSequence);
    if (!sequences.length) throw new TypeError("this model reads no sequence, so it cannot stream");
    for (const { minSteps, maxSteps } of MODEL.text || window === MODEL.sequence?.rawWindowLength ? [] : sequences) {
      if (window < minSteps || window > maxSteps) {
        throw new RangeError(`window is ${window}, but this model takes ${minSteps} to ${maxSteps} timesteps`);
      }
    }
    [this.window, this.hop] = [window, hop];
  }

  reset() {
    super.reset();
    [this._history, this._timestepCount] = [[], 0];
  }

  run(chunk) {
    const specs = MODEL.inputs.map((spec) => (spec.isSequence ? allowAnyLength(spec) : spec));
    const runWindow = (inputs) => {
      const arrays = inputs.map(({ data }) => data);
      return unwrapOutputs(this._network.run(checkInputs(arrays.length > 1 ? arrays : arrays[0], MODEL.inputs)));
    };
    return this.#slideWindow(checkInputs(chunk, specs), runWindow);
  }

  _predictTimesteps(timesteps) {
    return this.#slideWindow([timesteps], ([input]) =>
      this._keepsRows ? this._task.predictRows(input) : this._task.predictWindow(input),
    );
  }

  #slideWindow(inputs, computeResult) {
    const mapSequences = (tensors, transform) =>
      tensors.map((tensor, index) => (MODEL.inputs[index].isSequence ? transform(tensor, index) : tensor));
    const counts = inputs.filter((_, index) => MODEL.inputs[index].isSequence).map(({ shape }) => shape[0]);
    if (counts.some((count) => count !== counts[0])) {
      throw new RangeError(`the inputs have ${counts.join(" and ")} timesteps; a window needs the same number of each`);
    }
    const joined = mapSequences(inputs, (tensor, index) => concatenateTimesteps(this._history[index], tensor));
    const getWindow = (lag) =>
      mapSequences(joined, (tensor) => {
        const end = tensor.shape[0] - lag;
        return sliceTimesteps(tensor, Math.max(0, end - this.window), end);
      });
    const totalCount = this._timestepCount + counts[0];
    const lag = (totalCount - this.window) % this.hop;
    [this._history, this._timestepCount] = [getWindow(0), totalCount];
    return totalCount >= this.window && lag < counts[0] ? computeResult(getWindow(lag)) : null;
  }
}
