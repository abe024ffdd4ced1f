// Times as numbers, from plain numbers and from calendar fields, as in tables/times.py.
// An interpretation of a column is { ticks, ticksPerDay }; ticksPerDay is null unless the ticks count from 1970.

export const SECONDS_PER_DAY = 86400;
const EXCEL_EPOCH_DAY = 25569;
const CYCLE_LENGTHS = { day: [7, 28, 29, 30, 31, 365, 366], week: [52, 53], quarter: [4] };

export const computeSteps = (numbers) => numbers.slice(1).map((number, index) => number - numbers[index]);
export const sortNumbers = (numbers) => numbers.toSorted((a, b) => a - b);
export const isInRange = (numbers, min, max) =>
  numbers.length > 0 && numbers.every((number) => number >= min && number <= max);
export const expandYear = (year) => year + (year <= 45 ? 2000 : year < 100 ? 1900 : 0);
const countDays = (year, month, day) => Date.UTC(year, month - 1, day) / (1000 * SECONDS_PER_DAY);

export class RowError extends RangeError {
  constructor(rowIndex, problem) {
    super(`the table, row ${rowIndex}: ${problem}`);
    this.rowIndex = rowIndex;
  }
}

export function createTimeError(rowIndex, text) {
  const remedy = "remove totals and notes, and pass Date objects or dates such as 2024-01-31";
  return new RowError(rowIndex, `${JSON.stringify(text).slice(0, 60)} cannot be read as a time; ${remedy}`);
}

// The ticks per second if the numbers are in the range of Unix times from 1980 to 2096.
export const getEpochScale = (numbers) =>
  [1, 1e3, 1e6, 1e9].find((scale) => isInRange(numbers, 3e8 * scale, 4e9 * scale));

// Integers such as 2024, 202401, 20240131 and 202401311200, or null if they are not all valid dates.
export function unpackDates(numbers) {
  const fieldCount = [0, 1, 2, 3, 4, 5].find((count) => isInRange(numbers, 1000 * 100 ** count, 2999 * 100 ** count));
  if (fieldCount === undefined || !numbers.every(Number.isInteger)) return null;
  const rows = numbers.map((number) => {
    const [year, ...others] = String(number)
      .match(/^\d{4}|\d\d/g)
      .map(Number);
    const names = ["month", "day", "hour", "minute", "second"];
    return { year, ...Object.fromEntries(others.map((value, index) => [names[index], value])) };
  });
  return rows.every(isValidDate) ? combineFields(rows) : null;
}

// Every interpretation of a numeric time column. `role` is the calendar field that its name denotes, if any.
export function convertNumbers(numbers, role) {
  const [scale, dates] = [getEpochScale(numbers), unpackDates(numbers)];
  let times = { ticks: unwrapField(numbers, role), ticksPerDay: null };
  if (scale) times = { ticks: numbers, ticksPerDay: SECONDS_PER_DAY * scale };
  else if (role === "date" && isInRange(numbers, 10000, 80000))
    times = { ticks: numbers.map((day) => day - EXCEL_EPOCH_DAY), ticksPerDay: 1 };
  return dates ? [dates, times] : [times];
}

export function isValidDate({ year = 2000, month, day = 1, hour = 0, minute = 0, second = 0 }) {
  if (!(isInRange([hour], 0, 24) && isInRange([minute], 0, 59) && isInRange([second], 0, 60))) return false;
  return (
    month === undefined ||
    (month >= 1 && month <= 12 && day >= 1 && countDays(year, month, day) < countDays(year, month + 1, 1))
  );
}

// Each row has the same calendar fields. `date` is in days since 1970, and `clock` in seconds since midnight.
export function combineFields(rows) {
  const seconds = rows.map(
    ({ hour = 0, minute = 0, second = 0, clock = 0 }) => 3600 * hour + 60 * minute + second + clock,
  );
  const coarsest = ["date", "year", "month", "day", "week", "quarter"].find((name) => name in rows[0]);
  if (!coarsest) return { ticks: unwrapField(seconds, "clock"), ticksPerDay: null };
  let days = unwrapField(
    rows.map((row) => row[coarsest]),
    coarsest,
  );
  if (coarsest === "year") {
    days = rows.map(({ year, quarter = 1, month = 3 * quarter - 2, day = 1, week }) => {
      const start = countDays(year, month, day);
      // ISO week 1 has 4 January.
      return week === undefined ? start : start + 3 - ((((start + 6) % 7) + 7) % 7) + 7 * (week - 1);
    });
  } else if (coarsest === "month") {
    const leapDayMonth = days[rows.findIndex(({ month, day }) => month === 2 && day === 29)];
    const firstYear = leapDayMonth === undefined ? 1973 : 1972 - Math.floor((leapDayMonth - 1) / 12);
    days = days.map((month, index) => countDays(firstYear, month, rows[index].day ?? 1));
  }
  const ticks = days.map((day, index) => day * SECONDS_PER_DAY + seconds[index]);
  return { ticks, ticksPerDay: ["date", "year"].includes(coarsest) ? SECONDS_PER_DAY : null };
}

// Continue a cyclic field past the end of its cycle, so that January follows December.
function unwrapField(values, name) {
  const [period, steps] = [{ month: 12, hour: 24, clock: SECONDS_PER_DAY }[name], computeSteps(values)];
  let unwrapped;
  if (period && isInRange(values, 0, period)) {
    unwrapped = steps.map((step) => (Math.abs(step) > period / 2 ? step - Math.sign(step) * period : step));
  } else if (name in CYCLE_LENGTHS && steps.some((step) => step > 0) && steps.some((step) => step < 0)) {
    const isWrap = (step, index) =>
      CYCLE_LENGTHS[name].includes(Math.abs(step) + 1) && Math.min(values[index], values[index + 1]) <= 1;
    unwrapped = steps.map((step, index) => (isWrap(step, index) ? -Math.sign(step) : step));
  } else {
    return values;
  }
  let total = values[0];
  return [total, ...unwrapped.map((step) => (total += step))];
}
