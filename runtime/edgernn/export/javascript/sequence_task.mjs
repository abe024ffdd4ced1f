// Read a sequence of numbers from an array or a table, as tasks/sequence.py does. The module applies the scaling.

import {
  allowAnyLength,
  areShapesEqual,
  checkTensor,
  concatenateTimesteps,
  isTable,
  isTypedArray,
  sliceTimesteps,
  toTensor,
  unflattenTensor,
} from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";

export class SequenceTask {
  #network;
  #decode;
  #readTable;

  // There is no `readTable` for a model with several unnamed channels.
  constructor(network, decode, readTable) {
    [this.#network, this.#decode, this.#readTable] = [network, decode, readTable];
  }

  predict(item) {
    return this.predictRows(this.#readNumbers(item, MODEL.sequence.historyLength));
  }

  predictRows({ shape, data, olderRowCount = 0 }) {
    const [[spec], { channelCount, historyLength, isSideways, isFlatSeries, paddedLength }] = [
      MODEL.inputs,
      MODEL.sequence,
    ];
    if (!shape.length || (spec.shape[0] === 1 && areShapesEqual(shape, spec.shape.slice(1)))) shape = [1, ...shape];
    if (isFlatSeries && data.length === Math.max(...shape)) shape = [data.length];
    const [rowCount] = shape;
    const hasWholeRows = data.length === rowCount * channelCount;
    if (hasWholeRows && historyLength && rowCount > historyLength) {
      olderRowCount += rowCount - historyLength;
      ({ shape, data } = sliceTimesteps({ shape, data }, rowCount - historyLength));
    } else if (hasWholeRows && rowCount > 0 && rowCount < paddedLength) {
      return this.#predictPadded({ shape, data });
    }
    const result = this.predictWindow({ shape: isSideways ? [1, ...shape] : shape, data });
    return MODEL.task === "values" ? Object.assign(result, { truncated: olderRowCount }) : result;
  }

  // Extend the rows to the fixed length with the mask value, which the scaling preserves.
  #predictPadded(rows) {
    const { channelCount, paddedLength, paddingSide, maskValue, trimsOutput } = MODEL.sequence;
    const [rowCount, ...rowShape] = rows.shape;
    if (!paddingSide) {
      throw new RangeError(
        `the sequence has ${rowCount} timesteps, and the model takes ${paddedLength}; pass that many, or convert the ` +
          "model with --padding pre|post, the side that was padded in training",
      );
    }
    const paddingCount = paddedLength - rowCount;
    const padding = { shape: [paddingCount, ...rowShape], data: Array(paddingCount * channelCount).fill(maskValue) };
    const output = this.#runWindow(
      paddingSide === "pre" ? concatenateTimesteps(padding, rows) : concatenateTimesteps(rows, padding),
    );
    const start = paddingSide === "pre" ? paddingCount : 0;
    return this.#decode(trimsOutput ? sliceTimesteps(output, start, start + rowCount) : output).result;
  }

  // A stream takes one timestep or several.
  readTimesteps(sample) {
    const [[spec], { shape, data }] = [MODEL.inputs, this.#readNumbers(sample)];
    const isOneTimestep = areShapesEqual(shape, spec.shape.slice(1));
    const timestepsShape = !shape.length ? spec.shape.map(() => 1) : isOneTimestep ? [1, ...shape] : shape;
    return checkTensor({ shape: timestepsShape, data }, allowAnyLength(spec), "the sequence");
  }

  // For a stream that keeps rows and passes them to `predictRows`: shape (count) for one channel, or (count, channels).
  readRows(sample) {
    const [[spec], { shape, data }] = [MODEL.inputs, this.#readNumbers(sample)];
    const isOneChannel = MODEL.sequence.channelCount === 1 && data.length === Math.max(1, ...shape);
    const rowsShape = isOneChannel ? [data.length] : areShapesEqual(shape, spec.shape.slice(1)) ? [1, ...shape] : shape;
    const rowsSpec = allowAnyLength(isOneChannel ? { ...spec, shape: [null] } : spec);
    return checkTensor({ shape: rowsShape, data }, rowsSpec, "the sequence");
  }

  predictWindow(tensor) {
    return this.#decode(this.#runWindow(tensor)).result;
  }

  advance(timesteps, computeOutput, memory) {
    return this.#decode(computeOutput(timesteps), memory);
  }

  // The result for the last `newCount` of `timesteps`, which are preceded by at most `window - 1` older ones.
  predictNewest(timesteps, newCount, window) {
    const [count, { hasTimestepOutputs }] = [timesteps.shape[0], MODEL.sequence];
    if (hasTimestepOutputs && ["tags", "values"].includes(MODEL.task)) {
      return this.#decode(sliceTimesteps(this.#computeTimestepOutputs(timesteps, window), count - newCount)).result;
    }
    if (count >= window) return this.predictWindow(sliceTimesteps(timesteps, count - window));
    return hasTimestepOutputs ? this.#decode(this.#computeTimestepOutputs(timesteps, window)).result : null;
  }

  // The output of each timestep in the window that ends there, so that chunk boundaries change nothing.
  #computeTimestepOutputs(timesteps, window) {
    const count = timesteps.shape[0];
    // The model is causal, so repeating the last timestep to fill the window changes no earlier output.
    const lastTimestep = sliceTimesteps(timesteps, count - 1);
    while (timesteps.shape[0] < window) timesteps = concatenateTimesteps(timesteps, lastTimestep);
    const runWindow = (start) => this.#runWindow(sliceTimesteps(timesteps, start, start + window));
    const first = sliceTimesteps(runWindow(0), 0, Math.min(count, window));
    const data = [...first.data];
    for (let start = 1; start + window <= count; start++) {
      for (const value of sliceTimesteps(runWindow(start), window - 1).data) data.push(value);
    }
    return { shape: [count, ...first.shape.slice(1)], data };
  }

  #runWindow(tensor) {
    return this.#network.run([checkTensor(tensor, MODEL.inputs[0], "the sequence")])[0];
  }

  // Of a table, only the newest `maxRowCount` rows are read.
  #readNumbers(item, maxRowCount) {
    const [spec] = MODEL.inputs;
    if (isTable(item) && !this.#readTable) {
      throw new TypeError(
        `the model does not know the names of its ${MODEL.sequence.channelCount} channels; pass them to ` +
          "`edgernn convert --columns` in training order, or pass an array in that order",
      );
    }
    const tensor = isTable(item) ? this.#readTable(item, maxRowCount) : toTensor(item, "the sequence");
    if (isTypedArray(item) && !MODEL.sequence.isSideways) return unflattenTensor(tensor, spec.shape);
    const hasExtraAxis = spec.shape.length < 2 && tensor.shape.length === 2 && tensor.shape.includes(1);
    return hasExtraAxis ? { ...tensor, shape: [tensor.data.length] } : tensor;
  }
}
