// Take the model's channels out of a table, oldest row first, as tables/layout.py and tables/series.py do.

import { collectResults } from "./dates.mjs";
import { MODEL } from "./metadata.mjs";
import { checkOrder } from "./order.mjs";
import { convertTable, countDistinct, getNameKey, parseNumber } from "./table.mjs";
import { findTimeSource, formatTime, getTimeName, isRowNumber, isTimeLike, parseTimes } from "./time_columns.mjs";
import { RowError, computeSteps } from "./times.mjs";

const MIN_DESCENDING_ROWS = 6; // fewer may descend by chance
const IDENTIFIER_NAME = new RegExp(`^(?:${MODEL.tableRules.identifierName})$`);
const SUMMARY = /^(grand )?(total|sum|mean|average)\b/i;

const formatNames = (columns) => JSON.stringify(columns.map(({ name }) => name)).slice(0, 300);

// A tensor of the newest `maxRowCount` rows, with the number of older rows.
export function readTable(item, maxRowCount) {
  const columns = convertTable(item);
  const totalRowCount = columns[0].cells.length;
  const rowCount = Math.min(maxRowCount ?? totalRowCount, totalRowCount);
  const { channels, timeSource } = resolveLayout(columns, totalRowCount);
  const isNewestFirst = timeSource && totalRowCount > 1 && checkTimes(timeSource, rowCount);
  const data = [];
  for (let offset = 0; offset < rowCount; offset++) {
    const rowIndex = isNewestFirst ? rowCount - 1 - offset : totalRowCount - rowCount + offset;
    for (const { name, cells } of channels) {
      const value = parseNumber(cells[rowIndex]);
      if (Number.isNaN(value)) {
        throw new RowError(
          rowIndex,
          `${JSON.stringify(name)} is ${JSON.stringify(cells[rowIndex]).slice(0, 60)}; pass a number`,
        );
      }
      data.push(value);
    }
  }
  return { shape: [rowCount, channels.length], data, olderRowCount: totalRowCount - rowCount };
}

function resolveLayout(columns, rowCount) {
  const names = MODEL.series.columns;
  let channels = names.length ? names.map((name) => findColumn(columns, name)) : findValueColumn(columns);
  if (names.length && rowCount < 2) return { channels, timeSource: null };
  const timeSource = findTimeSource(columns, channels);
  const others = columns.filter(
    (column) => !channels.includes(column) && !timeSource?.some((part) => part.column === column),
  );
  if (!channels.length) channels = findNumericColumn(others);
  for (const column of rowCount > 1 ? others.filter((other) => !channels.includes(other)) : []) {
    if (!timeSource) checkUntimedColumn(column, column === columns[0]);
    else if (IDENTIFIER_NAME.test(column.key) && column.cells[0] !== column.cells[1] && isInterleaved(column))
      throw createInterleavingError(column);
  }
  return { channels, timeSource };
}

// Exact names first. Failing that, case, spaces, hyphens and underscores make no difference.
function findColumn(columns, name) {
  const exact = columns.filter((column) => column.name === name);
  const matches = exact.length ? exact : columns.filter(({ key }) => key === getNameKey(name));
  if (matches.length === 1) return matches[0];
  const problem = matches.length ? `${matches.length} columns named` : "no column";
  throw new RangeError(`the table has ${problem} ${JSON.stringify(name)}; it has ${formatNames(columns)}`);
}

function findValueColumn(columns) {
  if (columns.length === 1) return columns;
  const named = columns.filter(
    ({ key, isNumeric, texts }) => MODEL.tableRules.valueNames.includes(key) && (isNumeric || !texts.length),
  );
  return named.length === 1 ? named : [];
}

// Row numbers, calendar fields and identifiers count only if there is no other.
function findNumericColumn(columns) {
  const numeric = columns.filter(({ isNumeric }) => isNumeric);
  const measured = numeric.filter((column) => !(isIdentifier(column) || isRowNumber(column) || isTimeLike(column)));
  const candidates = measured.length ? measured : numeric.filter(({ key }) => ["no", "index", "step"].includes(key));
  if (candidates.length === 1) return candidates;
  throw new RangeError(
    `the table has the numeric columns ${formatNames(candidates)}, and the model takes 1; keep just that`,
  );
}

// Whether the newest row is first. Each interpretation of the times that is in order must agree.
function checkTimes(source, rowCount) {
  const describeTime = (rowIndex) => JSON.stringify(formatTime(source, rowIndex));
  const directions = collectResults(parseTimes(source), (times) =>
    checkOrder(times, MODEL.task !== "sequence", rowCount, describeTime),
  );
  if (countDistinct(directions) > 1)
    throw new RowError(0, `${describeTime(0)} can be read in two ways; pass Date objects`);
  return directions[0];
}

// Whether the column has the name of an identifier of several series, and repeated text or integers.
function isIdentifier({ key, sample, isNumeric, isInteger }) {
  return IDENTIFIER_NAME.test(key) && 2 * countDistinct(sample) <= sample.length && (isInteger || !isNumeric);
}

// Whether consecutive rows belong to different series. Without an identifier's name, only cyclic text shows that.
function isInterleaved(column) {
  const [{ sample }, period] = [column, countDistinct(column.sample)];
  if (!IDENTIFIER_NAME.test(column.key)) {
    const isCyclic =
      period > 1 && period <= sample.length / 2 && sample.slice(period).every((cell, index) => cell === sample[index]);
    return isCyclic && sample.some((cell) => typeof cell === "string") && !column.isNumeric;
  }
  const changeCount = sample.slice(1).filter((cell, index) => cell !== sample[index]).length;
  return isIdentifier(column) && changeCount > sample.length / 3 && changeCount >= period;
}

function createInterleavingError({ name }) {
  return new RangeError(
    `the table seems to hold a series for each value of ${JSON.stringify(name)}; keep the rows of one, or drop that ` +
      "column if the rows are one series",
  );
}

// Without a time, an unused column may still show that the rows are not one series, oldest first.
function checkUntimedColumn(column, isFirstColumn) {
  if ((isIdentifier(column) && countDistinct(column.sample) > 1) || isInterleaved(column))
    throw createInterleavingError(column);
  const steps = column.isInteger ? computeSteps(column.numbers) : [];
  const isCounter = isFirstColumn || isRowNumber(column) || countDistinct(steps) === 1;
  const minRowCount = getTimeName(column) ? 3 : MIN_DESCENDING_ROWS;
  if (isCounter && steps.length + 1 >= minRowCount && steps.some(Boolean) && steps.every((step) => step <= 0)) {
    throw new RangeError(
      `the column ${JSON.stringify(column.name)} descends, so the newest row may be first; name it "time" if it is ` +
        "the time, or drop it if the oldest row is first",
    );
  }
  const [previous, last] = column.cells.slice(-2);
  if (SUMMARY.test(last) && !SUMMARY.test(previous)) {
    throw new RowError(
      column.cells.length - 1,
      `${JSON.stringify(last).slice(0, 60)} looks like a summary; remove the row`,
    );
  }
}
