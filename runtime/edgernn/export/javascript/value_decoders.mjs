// Decode the output of a regressor or a forecaster, as tasks/values.py does. The module has undone the scaling.

import { toNestedArrays } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { checkFiniteOutput } from "./network.mjs";

export function decodeValues({ shape, data }) {
  checkFiniteOutput(data);
  const isFlat = shape.length === 2 && shape[1] === 1;
  return {
    result: { values: isFlat ? [...data] : toNestedArrays({ shape, data }), unknown: 0, skipped: 0, truncated: 0 },
  };
}

export function decodeForecast(output) {
  const { low, high, coverage } = MODEL.series;
  if (coverage !== null && !low.length) {
    checkFiniteOutput(output.data);
    const rows = toNestedArrays(output);
    return { result: { values: rows[0], low: rows[1], high: rows[2] } };
  }
  const values = [...output.data.slice(-output.shape.at(-1))];
  checkFiniteOutput(values);
  const addOffsets = (offsets) => (offsets.length ? values.map((value, index) => value + offsets[index]) : null);
  return { result: { values, low: addOffsets(low), high: addOffsets(high) } };
}
