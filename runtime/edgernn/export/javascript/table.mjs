// Convert an object of columns, a record or an array of records to typed columns, as tables/frames.py and typed.py do.

import { getEntries, isList, isRecord, isScalar } from "./arrays.mjs";

const SAMPLE_ROWS = 2000; // the leading rows from which the role of a column is inferred
const PLAIN_NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
// Python also reads these, by inferring the decimal mark. Here they make a column numeric, and are then an error.
const FORMATTED_NUMBER = /^[-+(]?[$€£¥₹]?(\d+|\d{1,3}([., ']\d{3})+)([.,]\d*)?[-)$€£¥₹]?$/;
const MONTH_WITH_POINT = /^\d\d?\.(19|20)\d\d$/;

export const getNameKey = (name) =>
  name
    .trim()
    .toLowerCase()
    .replace(/[\s_-]+/g, "_");
export const countDistinct = (values) => new Set(values).size;
export const isMajority = (values, predicate) => 2 * values.filter(predicate).length > values.length;

// To a number, a boolean, a text, or null for a missing value. Date and Temporal objects become ISO 8601 text.
function normalizeCell(cell) {
  if (cell === null || cell === undefined || Number.isNaN(cell)) return null;
  if (isScalar(cell)) return typeof cell === "bigint" ? Number(cell) : cell;
  if (cell instanceof Date) return cell.toJSON();
  if (typeof cell === "string") return cell.trim() || null;
  return typeof cell.toJSON === "function" ? String(cell.toJSON()) : Object.prototype.toString.call(cell);
}

// NaN if the cell is not a number.
export function parseNumber(cell) {
  if (typeof cell !== "string") return cell === null ? NaN : Number(cell);
  return PLAIN_NUMBER.test(cell) ? Number(cell) : /^(true|false)$/i.test(cell) ? Number(cell.length === 4) : NaN;
}

function isNumberCell(cell) {
  if (typeof cell !== "string") return typeof cell === "number";
  return (PLAIN_NUMBER.test(cell) || FORMATTED_NUMBER.test(cell)) && !MONTH_WITH_POINT.test(cell);
}

function createColumn(name, values) {
  const cells = Array.from(values, normalizeCell);
  const sample = cells.slice(0, SAMPLE_ROWS);
  const present = sample.filter((cell) => cell !== null);
  const isNumeric = isMajority(present, isNumberCell);
  const numbers = isNumeric ? present.map(parseNumber).filter(Number.isFinite) : [];
  const isInteger = numbers.length > 0 && numbers.every(Number.isInteger);
  return {
    name,
    key: getNameKey(name),
    cells,
    sample,
    isNumeric,
    isInteger,
    numbers,
    texts: isNumeric ? [] : present.map(String),
  };
}

// A scalar stands for one row, or is repeated beside longer columns.
export function convertTable(item) {
  let entries;
  if (Array.isArray(item)) {
    if (!Array.from(item).every(isRecord))
      throw new TypeError("the table mixes records with other values; pass an object for every row");
    const records = item.map((record) => new Map(getEntries(record)));
    const names = new Set(records.flatMap((record) => [...record.keys()]));
    entries = [...names].map((name) => [name, records.map((record) => record.get(name))]);
  } else {
    entries = getEntries(item);
  }
  const lengths = [...new Set(entries.filter(([, values]) => isList(values)).map(([, values]) => values.length))];
  if (lengths.length > 1)
    throw new RangeError(`the columns have lengths ${lengths.join(", ")}; give each the same length`);
  const [rowCount = 1] = lengths;
  if (!rowCount || !entries.length) throw new RangeError("the table is empty; pass at least one row");
  return entries.map(([name, values]) =>
    createColumn(String(name), isList(values) ? values : Array(rowCount).fill(values)),
  );
}
