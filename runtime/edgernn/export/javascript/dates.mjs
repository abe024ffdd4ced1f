// Parse dates that are written as text: a subset of the formats of tables/dates.py. Date.parse would guess.

import { MODEL } from "./metadata.mjs";
import { RowError, combineFields, createTimeError, isValidDate } from "./times.mjs";

const WEEKDAY_NAMES = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const YEAR = "(?<year>[12]\\d{3})";
const [MONTH, MONTH_NAME, DAY] = ["(?<month>\\d\\d?)", "(?<month>[a-z]{3,9})", "(?<day>\\d\\d?)"];
// A column may fit several, as 01/02/2024 does.
const DATE_FORMATS = [
  `${YEAR}[-/.]${MONTH}[-/.]${DAY}`,
  `${MONTH}[-/]${DAY}[-/]${YEAR}`,
  `${DAY}[-/.]${MONTH}[-/.]${YEAR}`,
  `${MONTH_NAME}[- ]${DAY},?[- ]${YEAR}`,
  `${DAY}[- ]${MONTH_NAME}[- ]${YEAR}`,
  `${YEAR}[-/]${MONTH}`,
  `${MONTH}[-/]${YEAR}`,
  `${MONTH_NAME}[- ]${YEAR}`,
  `${YEAR}[- ]?Q(?<quarter>[1-4])`,
].map((pattern) => new RegExp(`^${pattern}(?:[T ](?<clock>\\d\\d?:.*))?$`, "i"));
// The zone in brackets is that of Temporal.ZonedDateTime, which also writes the offset.
const CLOCK = /^(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:z|utc|([-+])(\d\d):?(\d\d)?(?:\[[^\]]+\])?)?$/i;
const DATE_DIGITS = /\d[-/.:]\d|(?<!\d)[12]\d{3}(?!\d)|\b[qw]\d|\d\s*([月월]|[ap]\.?m\b)/i;

// From 1 to 12 for a unique prefix of a month's name in any of several languages, or NaN.
export function parseMonthName(text) {
  const letters = text
    .toLowerCase()
    .normalize("NFKD")
    .replace(/\p{Mark}|\.$/gu, "");
  const months = MODEL.tableRules.monthNames.flatMap((names, index) =>
    ` ${names}`.includes(` ${letters}`) ? [index + 1] : [],
  );
  return letters.length >= 3 && months.length === 1 ? months[0] : NaN;
}

function mayBeTime(text) {
  const isWeekday = (word) => WEEKDAY_NAMES.some((name) => name.startsWith(word));
  const words = text.toLowerCase().match(/\p{Letter}{3,}/gu) ?? [];
  return DATE_DIGITS.test(text) || words.some((word) => parseMonthName(word) || isWeekday(word));
}

// The seconds since midnight, in UTC if there is a zone, or NaN.
export function parseClock(text) {
  const match = CLOCK.exec(text);
  if (!match) return NaN;
  const [, hourText, minute, second = 0, half, sign, offsetHours = 0, offsetMinutes = 0] = match;
  const hour = half ? (hourText % 12) + 12 * /p/i.test(half) : Number(hourText);
  if (!isValidDate({ hour, minute: Number(minute), second: Number(second) })) return NaN;
  return (
    3600 * hour + 60 * minute + Number(second) - (sign === "-" ? -1 : 1) * (3600 * offsetHours + 60 * offsetMinutes)
  );
}

// The calendar fields, or null.
function parseDate(text, format) {
  const { clock, month, ...numbers } = format.exec(text)?.groups ?? {};
  if (!numbers.year) return null;
  const fields = Object.fromEntries(Object.entries(numbers).map(([name, digits]) => [name, Number(digits)]));
  if (month) fields.month = /\d/.test(month) ? Number(month) : parseMonthName(month);
  fields.clock = clock ? parseClock(clock) : 0;
  return isValidDate(fields) && !Number.isNaN(fields.clock) ? fields : null;
}

// "date", "clock", "unreadable" for a text that may be a time in another format, or null.
export function classifyDate(text) {
  if (DATE_FORMATS.some((format) => parseDate(text, format))) return "date";
  return Number.isNaN(parseClock(text)) ? (mayBeTime(text) ? "unreadable" : null) : "clock";
}

export function parseEachCell(cells, parseCell) {
  return cells.map((cell, rowIndex) => {
    const value = cell === null ? null : parseCell(cell);
    if (value === null || (typeof value === "number" && !Number.isFinite(value))) throw createTimeError(rowIndex, cell);
    return value;
  });
}

// The results of `compute` for the candidates that raise no RowError. If all do, throw the error of the latest row.
export function collectResults(candidates, compute) {
  const [results, errors] = [[], []];
  for (const candidate of candidates) {
    try {
      results.push(compute(candidate));
    } catch (error) {
      if (!(error instanceof RowError)) throw error;
      errors.push(error);
    }
  }
  if (!results.length) throw errors.reduce((latest, error) => (error.rowIndex > latest.rowIndex ? error : latest));
  return results;
}

// An interpretation for each format that fits every cell.
export function parseDates(cells) {
  if (classifyDate(String(cells[0])) === "clock")
    return [combineFields(parseEachCell(cells, parseClock).map((clock) => ({ clock })))];
  return collectResults(DATE_FORMATS, (format) =>
    combineFields(parseEachCell(cells, (cell) => parseDate(cell, format))),
  );
}
