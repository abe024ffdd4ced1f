// Find the columns that hold the time of each row, from their names and their values, as tables/time_columns.py does.
// A time source is an array of { column, role }: one column with the whole time, or several with a calendar field each.

import { classifyDate, parseClock, parseDates, parseEachCell, parseMonthName } from "./dates.mjs";
import { MODEL } from "./metadata.mjs";
import { isDescending } from "./order.mjs";
import { countDistinct, getNameKey, isMajority, parseNumber } from "./table.mjs";
import {
  RowError,
  SECONDS_PER_DAY,
  combineFields,
  computeSteps,
  convertNumbers,
  createTimeError,
  expandYear,
  getEpochScale,
  isInRange,
  isValidDate,
  sortNumbers,
  unpackDates,
} from "./times.mjs";

const { fieldRanges, fieldAliases, nextFields, timestampNames, timeNames, timeWord, rowNumberNames } = MODEL.tableRules;

export const formatTime = (source, rowIndex) => source.map(({ column }) => column.cells[rowIndex]).join(" ");

// The documented name that the column has, also with a unit or a zone as in "Time (s)", or null.
export function getTimeName({ key }) {
  const bareKey = key.replace(/_?[([].*|_(s|ms|us|ns|sec|utc)$/, "");
  const name = Object.hasOwn(fieldAliases, bareKey) ? fieldAliases[bareKey] : bareKey;
  return timeNames.includes(name) ? name : null;
}

export function isRowNumber({ key, numbers, isInteger }) {
  if (!rowNumberNames.includes(key) || !isInteger) return false;
  return !["no", "index"].includes(key) || numbers.length === 1 || computeRegularity(numbers, 0) > 0.5;
}

// Whether a numeric column has the name and the values of a time. Beside another time, T is the temperature.
export function isTimeLike(column) {
  return (
    column.name.trim() !== "T" && Boolean(getTimeName(column)) && Boolean(getField(column) || isNamedCounter(column))
  );
}

// The table's time source, or null. `channels` are the columns that were selected by name.
export function findTimeSource(columns, channels) {
  const others = columns.filter((column) => !channels.includes(column));
  const createSources = (predicate) =>
    others.filter(predicate).map((column) => [{ column, role: getTimeName(column) ?? "time" }]);
  const datedSources = listDatedSources(columns, channels);
  let sources = datedSources.filter((source) => countDistinctTimes(source) > 1);
  if (sources.length) {
    // A finer time may stand beside a date or a year that repeats.
    const hasOnlyFields = sources.every(([{ role }]) => role in fieldRanges);
    const isFinerTime = (column) =>
      (getEpochScale(column.numbers) && isUnnamedTime(column)) ||
      (hasOnlyFields && !getField(column) && isNamedTime(column));
    const datedColumns = sources.flat().map(({ column }) => column);
    sources.push(...createSources((column) => !datedColumns.includes(column) && isFinerTime(column)));
  } else {
    others.forEach(rejectUnreadableTimes);
  }
  if (!sources.length) sources = createSources(isNamedTime);
  if (!sources.length) sources = createSources(isUnnamedTime);
  if (!sources.length) sources = datedSources.filter(([{ column }]) => timestampNames.includes(getTimeName(column)));
  return sources.length > 1 ? selectSource(sources) : (sources[0] ?? null);
}

// Each interpretation of the times that fits every row. Throws RowError.
export function parseTimes(source) {
  const [{ column, role }] = source;
  if (source.length === 1) return parseColumn(column, role);
  const fields = source.filter((part) => part.role !== "date").map((part) => [part.role, parseField(part)]);
  const rows = column.cells.map((_, rowIndex) =>
    Object.fromEntries(fields.map(([name, values]) => [name, values[rowIndex]])),
  );
  if (role === "date") {
    return parseColumn(column, role).map(({ ticks, ticksPerDay }) => {
      const times = combineFields(
        rows.map((row, index) => ({ ...row, date: ticks[index] / (ticksPerDay ?? SECONDS_PER_DAY) })),
      );
      return ticksPerDay ? times : { ...times, ticksPerDay };
    });
  }
  const invalidIndex = rows.findIndex((row) => !isValidDate(row));
  if (invalidIndex >= 0) throw createTimeError(invalidIndex, formatTime(source, invalidIndex));
  return [combineFields(rows)];
}

function parseColumn(column, role) {
  if (column.isNumeric) return convertNumbers(parseEachCell(column.cells, parseNumber), role);
  if (!["month", "quarter"].includes(getField(column))) return parseDates(column.cells);
  return [
    combineFields(parseField({ column, role: getField(column) }).map((value) => ({ [getField(column)]: value }))),
  ];
}

function parseField({ column, role }) {
  if (role === "clock") return parseEachCell(column.cells, parseClock);
  const values = parseEachCell(
    column.cells,
    column.isNumeric ? parseNumber : (cell) => parseFieldName(String(cell), role),
  );
  return role === "year" ? values.map(expandYear) : values;
}

function parseFieldName(text, field) {
  return field === "month"
    ? parseMonthName(text)
    : field === "quarter" && /^q[1-4]$/i.test(text)
      ? Number(text[1])
      : NaN;
}

// No interpretation if a row is invalid.
function tryParseTimes(source) {
  try {
    return parseTimes(source);
  } catch (error) {
    if (error instanceof RowError) return [];
    throw error;
  }
}

// Python reads more formats, so a column that may hold times in one of them must not be ignored.
function rejectUnreadableTimes(column) {
  const [kind, { texts }] = [classifyColumn(column), column];
  if (texts.length < 2 || ["date", "clock"].includes(kind) || getField(column)) return;
  const hasTimeName = ![null, "t"].includes(getTimeName(column));
  const mayHoldTimes = countDistinct(texts) > 1 ? kind || hasTimeName : hasTimeName && (kind || /\d/.test(texts[0]));
  if (!mayHoldTimes) return;
  throw new RangeError(
    `the column ${JSON.stringify(column.name)} may hold times, but ` +
      `${JSON.stringify(texts[0]).slice(0, 60)} is in no supported format; pass Date objects or dates such as ` +
      "2024-01-31, or drop the column if the oldest row is first",
  );
}

// The source with the most distinct times, then one with a documented name, then one that is in order.
function selectSource(sources) {
  const ranks = sources.map((source) => 2 * countDistinctTimes(source) + Boolean(getTimeName(source[0].column)));
  const bestSources = sources.filter((_, index) => ranks[index] === Math.max(...ranks));
  const sourceByDirection = new Map();
  for (const source of bestSources) {
    for (const { ticks } of tryParseTimes(source)) {
      const direction = isDescending(computeSteps(ticks));
      if (computeMonotonicity(ticks) === 1 && !sourceByDirection.has(direction))
        sourceByDirection.set(direction, source);
    }
  }
  const names = [...new Set([...sourceByDirection.values()].map(([{ column }]) => column.name))];
  if (names.length > 1) {
    throw new RangeError(
      `the time columns ${JSON.stringify(names)} run in opposite directions; keep the time of the rows`,
    );
  }
  return [...sourceByDirection.values(), bestSources[0]][0];
}

// Date columns and timestamps, and each chain of calendar fields from the coarsest one on.
function listDatedSources(columns, channels) {
  const [fieldColumns, chainStarts, sources] = [{}, [], []];
  for (const column of columns) {
    const [name, field, kind] = [getTimeName(column), getField(column), classifyColumn(column)];
    if (field) fieldColumns[field] ??= column;
    else if (channels.includes(column)) continue;
    else if (kind === "clock") fieldColumns.clock ??= column;
    else if (kind === "date" || (kind && name === "date")) chainStarts.push({ column, role: "date" });
    else if (timestampNames.includes(name) && isNamedCounter(column))
      chainStarts.push({ column, role: name === "date" ? name : "time" });
  }
  const hasTimestamp = chainStarts.length > 0;
  const firstField = ["year", "month", "day", "hour"].find((name) => name in fieldColumns);
  if (firstField) chainStarts.push({ column: fieldColumns[firstField], role: firstField });
  for (const start of chainStarts) {
    const isChannel = channels.includes(start.column);
    for (let source = [start], role = start.role; role; source = [...source, { column: fieldColumns[role], role }]) {
      // Fields without a year may be features of each row, and so may any that the model takes as channels.
      const isCertain =
        !(start.role in fieldRanges) ||
        (start.role === "year" && source.some(({ column }) => !channels.includes(column)));
      const isPossible = !hasTimestamp && (!isChannel || start.role === "year");
      if (isCertain || (isPossible && isOrderedSource(source, isChannel))) sources.push(source);
      role = nextFields[role]?.find((name) => name in fieldColumns);
    }
  }
  return sources;
}

// What `classifyDate` returns for most of the first cells, if most of the rows have one.
function classifyColumn({ texts, sample }) {
  if (2 * texts.length < sample.length) return null;
  const kinds = texts.slice(0, 9).map(classifyDate);
  return kinds.find((kind) => kind && 2 * kinds.filter((other) => other === kind).length >= kinds.length) ?? null;
}

// The calendar field that the column's name denotes, if its values agree.
function getField(column) {
  const [field, { numbers }] = [getTimeName(column), column];
  if (!(field in fieldRanges)) return null;
  if (!column.isNumeric) return isMajority(column.texts, (text) => parseFieldName(text, field) > 0) ? field : null;
  if (!(column.isInteger || field === "second") || !isInRange(numbers, ...fieldRanges[field])) return null;
  if (field !== "year" || isInRange(numbers, 1000, Infinity)) return field;
  // Two digits, or a count of years.
  return isInRange(numbers, 0, 99) && computeMonotonicity(numbers) >= 0.75 ? field : null;
}

function isNamedTime(column) {
  return (
    Boolean(getTimeName(column)) && (column.isNumeric ? isNamedCounter(column) : classifyColumn(column) === "clock")
  );
}

// Whether the numbers under a documented name are times, unlike a temperature T, a step count or a lap time.
function isNamedCounter(column) {
  const [{ numbers }, name] = [column, getTimeName(column)];
  if (numbers.length < 2) return numbers.length === 1 && name !== "t";
  const distinct = sortNumbers([...new Set(numbers)]);
  if (name === "t") {
    const ticks = computeMonotonicity(numbers) === 1 ? distinct : numbers; // interleaved series repeat
    if (column.name.trim() === "T") {
      // A temperature, unless it counts from the start.
      const countsFromStart = distinct[0] >= 0 && computeSteps(ticks).every((step) => Math.abs(step) >= distinct[0]);
      return countsFromStart && computeRegularity(ticks, 0.001) > 0.5;
    }
    return computeRegularity(ticks, 0.3) > 0.5 || (ticks.length >= 20 && computeMonotonicity(numbers) > 0.95);
  }
  const isCount = ["step", "period", "day", "week", "month", "quarter"].includes(name);
  if (isCount && !column.isInteger) return computeRegularity(numbers, 0.05) > 0.5;
  if (computeMonotonicity(numbers) >= 0.75 || isAbsoluteTime(numbers)) return true;
  // Shuffled rows are rejected later.
  return distinct.length === numbers.length && computeRegularity(distinct, 0.01) >= 0.9;
}

// Whether the values alone, or with a word such as "year" in the name, show that a column is the time.
function isUnnamedTime(column) {
  if (!column.isNumeric) {
    const clocks =
      classifyColumn(column) === "clock" ? column.texts.filter((text) => classifyDate(text) === "clock") : [];
    return clocks.length > 0 && computeMonotonicity(parseDates(clocks)[0].ticks) >= 0.75;
  }
  const [{ numbers }, key] = [column, getNameKey(column.name.replace(/(?<=[a-z])(?=[A-Z])|[([\])]/g, "_"))];
  if (numbers.length < 2 || computeMonotonicity(numbers) < 0.9) return false;
  const hasTimeWord = new RegExp(timeWord).test(key) && !/(^|_)per_/.test(key);
  if (rowNumberNames.includes(key) && numbers.every((number) => number < 1e5)) return false; // they can look like years
  if (!isAbsoluteTime(numbers)) return hasTimeWord && numbers.length > 2 && computeRegularity(numbers, 0.01) >= 0.75;
  const [{ ticks }] = convertNumbers(sortNumbers([...new Set(numbers)]), "time");
  return hasTimeWord || (ticks.length > 2 && computeRegularity(ticks, 0.11) >= 0.6 && hasTimeStep(ticks));
}

// Whether the median step is that of a clock or a calendar, unlike that of a meter reading or a population.
function hasTimeStep(ticks) {
  const steps = sortNumbers(computeSteps(ticks));
  const days =
    (steps[steps.length >> 1] + steps[(steps.length - 1) >> 1]) / 2 / (getEpochScale(ticks) ?? 1) / SECONDS_PER_DAY;
  return [
    [0, 1],
    [7, 7],
    [28, 31],
    [90, 92],
    [365, 366],
  ].some((range) => isInRange([days], ...range));
}

// Whether they are Unix times, or years or dates such as 20240131 from 1700 to 2100.
function isAbsoluteTime(numbers) {
  const years = unpackDates(numbers)?.ticks.map((tick) => tick / SECONDS_PER_DAY / 365.25 + 1970) ?? [];
  return isInRange(years, 1699, 2101) || Boolean(getEpochScale(numbers));
}

function isOrderedSource(source, isStrict) {
  const ticks = tryParseTimes(source)[0]?.ticks;
  if (!ticks) return !isStrict; // so that the invalid row is reported
  if (isStrict) return computeMonotonicity(ticks) === 1 && computeSteps(ticks).every(Boolean);
  const isPermutation = countDistinct(ticks) === ticks.length && computeRegularity(sortNumbers(ticks), 0.11) >= 0.9;
  return isPermutation || computeMonotonicity(ticks) >= 0.75;
}

// The fraction of the non-zero steps that have the commoner sign, or 0 if there are none.
function computeMonotonicity(numbers) {
  const steps = computeSteps(numbers).filter(Boolean);
  const risingCount = steps.filter((step) => step > 0).length;
  return Math.max(risingCount, steps.length - risingCount) / Math.max(steps.length, 1);
}

// The fraction of the steps that are within a relative `tolerance` of a non-zero median step.
function computeRegularity(numbers, tolerance) {
  const steps = computeSteps(numbers);
  const median = sortNumbers(steps)[steps.length >> 1];
  return median
    ? steps.filter((step) => Math.abs(step - median) <= tolerance * Math.abs(median)).length / steps.length
    : 0;
}

function countDistinctTimes(source) {
  return countDistinct(source[0].column.sample.map((_, rowIndex) => formatTime(source, rowIndex)));
}
