// Convert nested arrays to tensors and validate them, as inputs.py does. A tensor is a row-major { shape, data }.

import { MODEL } from "./metadata.mjs";

export const multiplyAll = (numbers) => numbers.reduce((a, b) => a * b, 1);
export const isTypedArray = (value) => ArrayBuffer.isView(value) && !(value instanceof DataView);
export const isList = (value) => Array.isArray(value) || isTypedArray(value);
export const isScalar = (value) => ["number", "boolean", "bigint"].includes(typeof value);
export const isRecord = (value) => ["[object Object]", "[object Map]"].includes(Object.prototype.toString.call(value));
export const isTable = (value) => isRecord(Array.isArray(value) ? value[0] : value);
export const getEntries = (record) => (record instanceof Map ? [...record] : Object.entries(record));
const formatShape = (shape) => `(${shape.map((size) => size ?? "any").join(", ")})`;
export const areShapesEqual = (a, b) => a.length === b.length && a.every((size, axis) => size === b[axis]);

const MAX_RANK = 32;

// Booleans and BigInts are numbers. Strings, null, undefined and the holes of a sparse array are not.
export function toTensor(value, subject) {
  if (isTypedArray(value) && typeof value[0] === "number") return { shape: [value.length], data: value };
  const [shape, data] = [[], []];
  for (let element = value; isList(element) && shape.length < MAX_RANK; element = element[0])
    shape.push(element.length);
  const appendElement = (element, axis) => {
    if (axis === shape.length && isScalar(element)) {
      data.push(Number(element));
    } else if (!isList(element) && !isScalar(element)) {
      const actual =
        element === null || element === undefined ? "a missing value" : `a value of type ${typeof element}`;
      throw new TypeError(`${subject} must be numbers, but has ${actual} at flat index ${data.length}`);
    } else if (axis === shape.length || element.length !== shape[axis]) {
      throw new RangeError(`${subject} is ragged; give every row the same length`);
    } else {
      for (let index = 0; index < element.length; index++) appendElement(element[index], axis + 1);
    }
  };
  appendElement(value, 0);
  return { shape, data };
}

// JavaScript has no multidimensional array, so a flat one may stand for a sample of the input's shape.
export function unflattenTensor(tensor, shape) {
  if (tensor.shape.length > 1 || !shape.length) return tensor;
  const timestepCount = tensor.data.length / multiplyAll(shape.slice(1));
  return Number.isInteger(timestepCount) ? { shape: [timestepCount, ...shape.slice(1)], data: tensor.data } : tensor;
}

export function sliceTimesteps({ shape, data }, start, end = shape[0]) {
  const size = multiplyAll(shape.slice(1));
  return { shape: [end - start, ...shape.slice(1)], data: data.slice(start * size, end * size) };
}

// Always a new tensor, since the caller may reuse its array. `first` may be null.
export function concatenateTimesteps(first, second) {
  const shape = [(first?.shape[0] ?? 0) + second.shape[0], ...second.shape.slice(1)];
  return { shape, data: [...(first?.data ?? []), ...second.data] };
}

export function toNestedArrays({ shape, data }) {
  if (shape.length < 2) return [...data];
  const size = data.length / shape[0];
  const getRow = (_, index) =>
    toNestedArrays({ shape: shape.slice(1), data: data.slice(index * size, (index + 1) * size) });
  return Array.from({ length: shape[0] }, getRow);
}

// The specification of an input for a stream, which takes any number of timesteps.
export function allowAnyLength(spec) {
  return { ...spec, shape: [null, ...spec.shape.slice(1)], minSteps: 1, maxSteps: MODEL.maxChunkSteps };
}

// Return the tensor with the input's rank, or throw. `spec` is an element of MODEL.inputs.
export function checkTensor({ shape, data }, spec, subject) {
  if (shape.length === spec.shape.length - 1 && spec.shape.at(-1) === 1) shape = [...shape, 1]; // as Keras does
  if (shape.length !== spec.shape.length || spec.shape.some((size, axis) => size !== null && size !== shape[axis])) {
    throw new RangeError(`${subject} has shape ${formatShape(shape)}; pass shape ${formatShape(spec.shape)}`);
  }
  if (spec.shape[0] === null && (shape[0] < spec.minSteps || shape[0] > spec.maxSteps)) {
    throw new RangeError(`${subject} has ${shape[0]} timesteps; pass ${spec.minSteps} to ${spec.maxSteps}`);
  }
  const { min, max, isInteger } = spec;
  for (let index = 0; index < data.length; index++) {
    const value = data[index];
    if (value >= min && value <= max && (!isInteger || Number.isInteger(value))) continue;
    const remedy = Number.isFinite(value)
      ? `pass ${isInteger ? "integers" : "values"} from ${min} to ${max}`
      : "NaN and infinity cannot be used";
    throw new RangeError(`${subject} has ${value} at flat index ${index}; ${remedy}`);
  }
  return { shape, data };
}

// One tensor for each input of the model, from one array, or from a list or a record of them.
export function checkInputs(sample, specs, tokenizer) {
  const names = specs.map((spec) => spec.name);
  let values = specs.length === 1 ? [sample] : sample;
  if (isRecord(sample)) {
    const byName = new Map(getEntries(sample));
    if (byName.size !== names.length || !names.every((name) => byName.has(name))) {
      throw new RangeError(`the inputs are named ${JSON.stringify([...byName.keys()])}; pass ${JSON.stringify(names)}`);
    }
    values = names.map((name) => byName.get(name));
  }
  if (!Array.isArray(values) || values.length !== specs.length) {
    throw new TypeError(
      `the model takes ${specs.length} inputs; pass an array or an object of ${JSON.stringify(names)}`,
    );
  }
  return specs.map((spec, index) => {
    const [value, subject] = [values[index], specs.length > 1 ? `input ${JSON.stringify(spec.name)}` : "the input"];
    const isText = tokenizer && spec.isText && typeof value === "string";
    const tensor = toTensor(isText ? tokenizer.row(checkText(value)).ids : value, subject);
    return checkTensor(unflattenTensor(tensor, spec.shape), spec, subject);
  });
}

export function checkText(text) {
  if (typeof text !== "string")
    throw new TypeError(`the text must be a string, not ${text === null ? "null" : typeof text}`);
  const limit = MODEL.maxTextCharacters; // in code points, each of which is one or two UTF-16 code units
  if (text.length > limit && (text.length > 2 * limit || [...text].length > limit)) {
    throw new RangeError(`the text has more than ${limit} characters; split it`);
  }
  return text;
}
