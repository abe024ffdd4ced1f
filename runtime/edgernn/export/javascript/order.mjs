// Determine the direction of a series, and reject gaps, repeats and rows out of order, as tables/order.py does.

import { RowError, computeSteps, sortNumbers } from "./times.mjs";

const MAX_HOLIDAY_DAYS = 5; // from Thursday to Tuesday
// The typical step and the calendar are estimated from at least so many of the newest steps.
const MIN_CONTEXT_STEPS = 64;

export const isDescending = (steps) => steps.reduce((total, step) => total + Math.sign(step), 0) < 0;

// Whether the newest row is first. All rows must be in order, but only the newest `rowCount` must be evenly spaced.
export function checkOrder({ ticks, ticksPerDay: day }, isEvenlySpaced, rowCount, formatTime) {
  const isNewestFirst = isDescending(computeSteps(ticks));
  if (isNewestFirst) ticks = ticks.toReversed();
  const steps = computeSteps(ticks);
  const [readCount, unreadCount] = [rowCount - 1, steps.length - rowCount + 1];
  const rejectFirst = (isInvalid, describeProblem) => {
    const index = steps.findIndex(isInvalid);
    const rowIndex = isNewestFirst ? steps.length - index : index + 1;
    if (index >= 0) throw new RowError(rowIndex, describeProblem(formatTime(rowIndex), formatTime(rowIndex - 1)));
  };
  rejectFirst(
    // Local time goes back by up to an hour in autumn.
    (step, index) => (day && index < unreadCount ? step < -day / 24 || ticks[index] > ticks[unreadCount] : step < 0),
    (time, previous) => `${time} is out of order after ${previous}; sort the rows by time, one series to a table`,
  );
  if (!isEvenlySpaced) return isNewestFirst;
  rejectFirst(
    (step, index) => index >= unreadCount - 1 && step === 0,
    (time) => `${time} comes twice; keep one series to a table, with one row for each time`,
  );
  const context = steps.slice(-Math.max(readCount, MIN_CONTEXT_STEPS));
  const typicalStep = sortNumbers(context)[(context.length - 1) >> 1];
  const isDaily = day && Math.abs(typicalStep - day) < day / 24;
  const calendarGaps = isDaily ? findCalendarGaps(ticks.slice(-context.length - 1).map((tick) => tick / day)) : [];
  rejectFirst(
    // Months differ in length, and clocks jitter. A missing row doubles the step.
    (step, index) =>
      index >= unreadCount &&
      Math.abs(step - typicalStep) > 0.5 * typicalStep &&
      !calendarGaps.at(index - steps.length),
    (time, previous) =>
      `the step from ${previous} to ${time} is unlike the others; add the missing rows, or drop the time column to ` +
      "take the rows as consecutive, oldest first",
  );
  return isNewestFirst;
}

// Which steps of a daily series skip only days that its calendar does not have. `days` count from 1970.
function findCalendarGaps(days) {
  const steps = computeSteps(days).map(Math.round);
  const toDate = (day) => new Date(day * 86400e3);
  // East of Greenwich, local midnight is on the previous day in UTC.
  const hasOnlyWeekdays = [Math.floor, Math.ceil].some((roundDay) =>
    days.every((day) => toDate(roundDay(day)).getUTCDay() % 6),
  );
  if (hasOnlyWeekdays && steps.some((step) => step >= 3))
    return steps.map((step) => step >= 1 && step <= MAX_HOLIDAY_DAYS);
  // Weather records often keep 365 days in every year, by omitting the 60th or the 366th day of a leap year.
  return steps.map((step, index) => {
    const skipped = toDate(Math.floor(days[index]) + 1);
    const year = skipped.getUTCFullYear();
    const isLeapYear = Date.UTC(year, 1, 29) < Date.UTC(year, 2, 1);
    return step === 2 && isLeapYear && [Date.UTC(year, 1, 29), Date.UTC(year, 11, 31)].includes(skipped.getTime());
  });
}
