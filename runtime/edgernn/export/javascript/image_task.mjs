// Read the pixels of an image, as tasks/image.py does.

import { allowAnyLength, checkTensor, isTypedArray, toTensor, unflattenTensor } from "./arrays.mjs";
import { MODEL } from "./metadata.mjs";
import { SequenceTask } from "./sequence_task.mjs";

export class ImageTask extends SequenceTask {
  predict(item) {
    return this.predictWindow(readPixels(item, true));
  }

  readTimesteps(sample) {
    return readPixels(sample, false);
  }
}

// Integers are from 0 to 255, and floats from 0 to 1. Plain numbers have no type, so their values decide.
function readPixels(item, isWholeImage) {
  const [[spec], { shape, data: values }] = [MODEL.inputs, toTensor(item, "the image")];
  const tensor = { shape: shape.length === 3 && shape[2] === 1 ? shape.slice(0, 2) : shape, data: values };
  const pixels = checkTensor(
    unflattenTensor(tensor, spec.shape),
    isWholeImage ? spec : allowAnyLength(spec),
    "the image",
  );
  let [min, max] = [Infinity, -Infinity];
  for (let index = 0; index < values.length; index++) {
    min = Math.min(min, values[index]);
    max = Math.max(max, values[index]);
  }
  let row = item;
  while (Array.isArray(row)) [row] = row;
  const isInteger = isTypedArray(row)
    ? !row[Symbol.toStringTag].startsWith("Float")
    : max > 1 && values.every(Number.isInteger);
  const scale = isInteger ? 255 : 1;
  const isScaledTwice = isWholeImage && max > 0 && max < (1.5 * scale) / 255;
  if (min < 0 || max > scale || isScaledTwice) {
    throw new RangeError(
      `the ${isInteger ? "integer" : "float"} pixels are on the wrong scale, ${min} to ${max}; ` +
        "pass a Uint8Array of pixels from 0 to 255, or floats from 0 to 1",
    );
  }
  const data = new Float32Array(values);
  for (let index = 0; index < data.length; index++) data[index] /= scale;
  return { shape: pixels.shape, data };
}
